site_name: OSAKA
site_description: A continual-learning benchmark as Gymnasium environments, with fast agents
strict: true
hooks: [scripts/docs_hooks.py]
watch: [packages]

theme:
  name: readthedocs
  highlightjs: false
  navigation_depth: 2

validation:
  omitted_files: warn
  anchors: warn

markdown_extensions:
  - admonition
  - pymdownx.arithmatex: { generic: true }
  - pymdownx.highlight: { noclasses: true }
  - pymdownx.superfences
  - toc: { permalink: true }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [packages/osaka-env/src, packages/osaka-agents/src]
          options:
            filters: ["!^_"]
            merge_init_into_class: true
            separate_signature: true
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - Home: index.md
  - Start:
      - Tutorial: tutorial.md
      - Concepts: concepts.md
  - How-to guides:
      - Write an agent: agents.md
      - From a PyTorch method to a table: own-method.md
      - Compare and tune: workbench.md
      - Make a report: reports.md
      - Use images: data.md
      - Use tables: tables.md
      - Use the estimators: estimators.md
      - Forecast with BONE: bone.md
      - Run control tasks: control.md
  - Methods and results:
      - tide: tide.md
      - Baselines: baselines.md
      - Leaderboards: leaderboard.md
      - Results: results.md
      - Control results: control-results.md
      - Reproductions: reproductions.md
      - Speed: speed.md
  - Reference:
      - Environments: environments.md
      - Commands: running.md
      - Metrics: metrics.md
      - Stored files: storage.md
      - Architecture: architecture.md
  - API:
      - osaka_env: api/osaka_env.md
      - Env classes: api/envs.md
      - osaka_agents: api/osaka_agents.md
      - Agent classes: api/agents.md
      - osaka_agents.bone: api/bone.md
