"""The part of a run's identity that comes from its agent."""

import contextlib
import inspect
import os
import sys
import weakref
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from osaka_agents.common.hashing import compute_hash, extend_hash
from osaka_agents.common.settings import CODE_SETTINGS
from osaka_agents.runner.identity.built_ins import get_class_name, hash_revision, normalise_settings
from osaka_agents.runner.identity.objects import ObjectEncoder, is_defined_in_file
from osaka_agents.runner.identity.paths import hash_paths
from osaka_agents.runner.identity.sources import CodeSpec, describe_code, is_user_module
from osaka_agents.runner.provenance import Provenance, get_provenance
from osaka_agents.runner.registry import (
    BUILT_IN,
    get_agent_name,
    get_pretraining_owner,
)
from osaka_env.core.protocols import HasFingerprint, Stateful, implements


@dataclass(frozen=True)
class AgentIdentity:
    """Hashes of what determines an agent's behaviour, apart from its seed.

    Attributes:
        names: Its name and that of its class. Classes of one package share a source hash.
        source: Its code, and the code that its settings name.
        pretraining_source: The same, for the agent whose pre-training it shares.
        inputs: Its settings, the paths in them, and its initial weights.
        files: The content hash of each path.
        code: The details behind `source`.
        problems: Reasons why the hashes do not determine the behaviour.
    """

    names: tuple[str, str]
    source: str
    pretraining_source: str
    inputs: str
    files: Mapping[str, str]
    code: CodeSpec
    problems: tuple[str, ...]


_identities: weakref.WeakKeyDictionary[Provenance, AgentIdentity] = weakref.WeakKeyDictionary()


def identify_agent(agent: Any) -> AgentIdentity:
    """Return an agent's identity. It is computed once, before the agent learns."""
    if (provenance := get_provenance(agent)) not in _identities:
        _identities[provenance] = _compute_identity(agent)
    return _identities[provenance]


def get_fingerprint(agent: object) -> str | None:
    """Return the hash of the network or model that `agent` was given, if it declares one."""
    return agent.fingerprint if implements(agent, HasFingerprint) else None


def has_inherited_state_dict(agent: object) -> bool:
    """Return whether `state_dict` is that of `torch.nn.Module`, which omits plain attributes."""
    cls, torch = type(agent), sys.modules.get("torch")
    return bool(
        torch and implements(cls, Stateful) and cls.state_dict is torch.nn.Module.state_dict
    )


def hash_unsaved_state(agent: Any) -> str | None:
    """Hash what an inherited `state_dict` omits. Return `None` if the agent declares its own."""
    if not has_inherited_state_dict(agent):
        return None
    saved = agent.state_dict(keep_vars=True).values()
    return compute_hash(ObjectEncoder(excluded=saved).encode(agent))


def _compute_identity(agent: Any) -> AgentIdentity:
    provenance, cls, encoder = get_provenance(agent), agent.__class__, ObjectEncoder()
    is_built_in = provenance.name in BUILT_IN and provenance.seed is not None
    settings = (
        normalise_settings(provenance.name, provenance.settings)
        if is_built_in
        else provenance.settings
    )
    encoded = encoder.encode(dict(settings))
    definition = None
    if is_built_in:  # Their strings are choices such as "online", which a directory may be named.
        encoder.paths = set(filter(os.path.isfile, encoder.paths))
    else:
        definition = _encode_class(cls, settings, encoder)
    objects = {}
    if network_hash := get_fingerprint(agent):
        # It covers the weights of a user's network or model. Their code is in `source`.
        objects = {key: encoded.pop(key) for key in CODE_SETTINGS if key in settings}
        objects = {key: v for key, v in objects.items() if not isinstance(v, str | None)}
    files = hash_paths(encoder.paths, encoder.problems)
    if provenance.seed is None:  # `make` did not build it, so its attributes replace its settings.
        encoded = encoder.encode(agent)

    code = describe_code(encoder.modules, cls.__module__)
    if is_built_in:
        names = (provenance.name, get_class_name(provenance.name))
        source, pretraining_source = (
            extend_hash(hash_revision(name), code=code.digest, objects=objects)
            for name in (provenance.name, get_pretraining_owner(provenance.name))
        )
    else:
        names = (provenance.name, get_agent_name(cls))
        source = pretraining_source = extend_hash(
            code.digest or "",
            definition=definition,
            objects=objects,
            # Release 0.1.0 restored such agents incompletely, so its results are not reused.
            inherits_state_dict=has_inherited_state_dict(agent),
        )
    texts = [os.fspath(v) for v in settings.values() if isinstance(v, str | os.PathLike)]
    setting_files = [text for text in texts if text in files and os.path.isfile(text)]  # noqa: PTH113
    initial_hash = provenance.initial_weights_hash
    inputs = extend_hash(
        compute_hash(
            [encoded, [files[text] for text in setting_files], initial_hash, network_hash]
        ),
        files={path: digest for path, digest in files.items() if path not in setting_files},
    )
    problems = (*encoder.problems, *code.problems)
    return AgentIdentity(names, source, pretraining_source, inputs, files, code, problems)


def _encode_class(cls: type, settings: Mapping[str, Any], encoder: ObjectEncoder) -> Any:
    """Collect what a class and its defaults name. Return its definition if no file has that."""
    encoder.modules |= {base.__module__ for base in cls.__mro__ if is_defined_in_file(base)}
    # A setting may name a module that the constructor imports.
    texts = (value for value in settings.values() if isinstance(value, str))
    encoder.modules |= {text for text in texts if text in sys.modules and is_user_module(text)}
    for base in cls.__mro__:
        if is_user_module(base.__module__) or base is cls:
            members = {k: v for k, v in vars(base).items() if not k.startswith("__")}
            with contextlib.suppress(ValueError):  # An extension type has no signature.
                members |= {k: p.default for k, p in inspect.signature(base).parameters.items()}
            encoder.collect_references({k: v for k, v in members.items() if k not in settings})
    is_built_in_class = cls.__module__.startswith("osaka_agents.")
    if is_built_in_class or not is_defined_in_file(cls):
        return encoder.encode(cls)
    return None
