"""Tables and figures as LaTeX floats. Users' labels are escaped."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from osaka_agents.reports.formats import replace_unprintable
from osaka_agents.reports.paper_tables import DAGGER, Cell, PaperTable

MAX_NARROW_COLUMN_COUNT = 3  # A table with more spans both columns of a two-column page.

_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    | {"±": r"$\pm$", "α": r"$\alpha$", DAGGER: r"$^\dagger$"}  # noqa: RUF001
    | {"[": "{[}", "*": "{*}"}  # At the start of a row, these would belong to the line break.
)


def format_tables(tables: Sequence[PaperTable]) -> str:
    """Return a float for each table, labelled `tab:<name>`, with a number if a name recurs."""
    parts, counts = ["% Requires \\usepackage{booktabs,graphicx}.\n"], Counter[str]()
    for table in tables:
        counts[table.name] += 1
        suffix = f"-{counts[table.name]}" if counts[table.name] > 1 else ""
        parts.append(_format_table(table, f"tab:{table.name}{suffix}"))
    return "\n".join(parts)


def format_figures(captions: Mapping[str, str]) -> str:
    """Return a float for each PDF file in `captions`, labelled `fig:osaka-<number>`."""
    parts = ["% Requires \\usepackage{graphicx}.\n"]
    for number, (file_name, caption) in enumerate(captions.items(), 1):
        body = [
            rf"\includegraphics[width=\linewidth]{{{file_name}}}",
            rf"\caption{{{_escape_caption(caption)}}}",
            rf"\label{{fig:osaka-{number}}}",
        ]
        parts.append(_format_float("figure*", body))
    return "\n".join(parts)


def _format_table(table: PaperTable, label: str) -> str:
    width = len(table.headers)
    column_count, group_lines = width * len(table.alphas), []
    if len(table.alphas) > 1:
        titles = (rf"\multicolumn{{{width}}}{{c}}{{$\alpha = {a:g}$}}" for a in table.alphas)
        starts = range(2, column_count + 2, width)
        rules = "".join(rf"\cmidrule(lr){{{start}-{start + width - 1}}}" for start in starts)
        group_lines = [_format_row(["", *titles]), rules]
    caption = f"{table.title}. {table.caption.replace('{tie}', 'underlined')}"
    body = [
        rf"\caption{{{_escape_caption(caption)}}}",
        rf"\label{{{label}}}",
        r"\smallskip\small\setlength{\tabcolsep}{4pt}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{l{'c' * column_count}}}",
        r"\toprule",
        *group_lines,
        _format_row(["Agent", *map(_format_header, table.headers * len(table.alphas))]),
        r"\midrule",
        *(
            _format_row([_escape_text(name), *map(_format_cell, row)])
            for name, row in table.rows.items()
        ),
        r"\bottomrule",
        r"\end{tabular}}",
    ]
    return _format_float("table*" if column_count > MAX_NARROW_COLUMN_COUNT else "table", body)


def _format_float(environment: str, body: Sequence[str]) -> str:
    lines = [rf"\begin{{{environment}}}[tp]", r"\centering", *body, rf"\end{{{environment}}}"]
    return "\n".join(lines) + "\n"


def _format_row(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"


def _format_header(header: str) -> str:
    """Break a header of several words into two lines, so that its column stays narrow."""
    first, _, rest = _escape_text(header).partition(" ")
    return rf"\begin{{tabular}}[b]{{@{{}}c@{{}}}}{first}\\{rest}\end{{tabular}}" if rest else first


def _format_cell(cell: Cell) -> str:
    value = "--" if cell.value == "-" else cell.value.replace("-", "$-$")
    if cell.rank:
        value = rf"\textbf{{{value}}}" if cell.rank == "best" else rf"\underline{{{value}}}"
    return rf"{value}{{\scriptsize\,$\pm$\,{cell.interval}}}" if cell.interval else value


def _escape_caption(text: str) -> str:
    return _escape_text(text).replace(", alpha=", r", $\alpha$ = ", 1)


def _escape_text(text: str) -> str:
    return replace_unprintable(text).translate(_ESCAPES)
