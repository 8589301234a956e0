"""An autotuner that times nothing. The case picks the config."""

import random
import weakref
from contextlib import ExitStack
from typing import Any

import triton
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime import errors
from triton.runtime.autotuner import Autotuner

from opfuzz._triton import launches
from opfuzz._triton.launches import StaticAssertionError
from opfuzz._triton.patching import patch

# Triton's autotuner passes over a config that raises one of these.
_UNUSABLE = (
    errors.OutOfResources,
    errors.PTXASError,
    CompileTimeAssertionFailure,
    StaticAssertionError,
)
# Before 3.8, it also times the only config that pruning has left.
_TRIES_A_SOLE_CONFIG = tuple(map(int, triton.__version__.split(".")[:2])) < (3, 8)
# By autotuner and by key, the configs that pruning has ever left.
_unpruned: weakref.WeakKeyDictionary[Any, dict[Any, list[Any]]] = weakref.WeakKeyDictionary()


def install(undo: ExitStack) -> None:
    patch(undo, Autotuner, "run", _run)


def _run(tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
    seen, kernel = launches.current, tuner.base_fn.__name__
    tuner.nargs = named = dict(zip(tuner.arg_names, args))
    pruned = tuner.prune_configs(kwargs) if len(tuner.configs) > 1 else tuner.configs
    configs = _cacheable(tuner, named | kwargs, pruned)
    by_text = _by_text(tuner, configs)
    seen.options[kernel] = list(dict.fromkeys([*seen.options.get(kernel, ()), *by_text]))
    texts = _in_order(kernel, list(by_text))
    for text in texts:
        if kernel not in seen.configs:
            seen.configs[kernel] = text
            seen.on_config(seen)
        config = tuner.best_config = by_text[text]
        meta = dict(**kwargs, **config.all_kwargs())
        try:
            rivals = tuner.configs if _TRIES_A_SOLE_CONFIG else pruned
            if seen.plan.has_trial and len(rivals) > 1 and config in pruned:
                seen.has_tried = True
                _trial(tuner, config, args, meta, named | meta)
            if config.pre_hook:
                config.pre_hook(named | meta)
            return tuner.fn.run(*args, **meta)
        except _UNUSABLE:
            if text == texts[-1]:
                raise
            seen.unusable.add((kernel, text))
            if seen.configs[kernel] == text:
                del seen.configs[kernel]


def _cacheable(tuner: Any, named: dict[str, Any], pruned: list[Any]) -> list[Any]:
    """Triton prunes only for a new key, so an earlier call's config may serve this one too."""
    if pruned is tuner.configs:
        return pruned
    dtypes = [value.dtype for value in named.values() if hasattr(value, "dtype")]
    key = *(named.get(name) for name in tuner.keys), *dtypes
    earlier: list[Any] = _unpruned.setdefault(tuner, {}).setdefault(key, [])
    earlier += [config for config in pruned if config not in earlier]
    return earlier


def _trial(tuner: Any, config: Any, args: Any, meta: Any, named: dict[str, Any]) -> None:
    """What happens for a new key. Any other config's trial could hide what this one leaves out."""
    if config.pre_hook:
        config.pre_hook(named)
    tuner.pre_hook(named)
    try:
        tuner.fn.run(*args, **meta)
    except Exception as error:
        tuner.post_hook(named, exception=error)
        raise
    tuner.post_hook(named, exception=None)
    tuner.pre_hook(named, reset_only=True)


def _in_order(kernel: str, texts: list[str]) -> list[str]:
    """The case's pick first. As many cases in a row as there are configs pick each one once."""
    seen = launches.current
    lap, position = divmod(seen.plan.turn, len(texts))
    # Shuffled, so that the configs of two kernels meet in ever new pairs.
    random.Random(f"{kernel} {lap}").shuffle(texts)
    wanted = seen.configs.get(kernel), seen.plan.configs.get(kernel)
    texts = texts[position:] + texts[:position]
    return sorted(texts, key=lambda text: [text != one for one in wanted])


def _by_text(tuner: Any, configs: list[Any]) -> dict[str, Any]:
    """To the interpreter, configs that differ only in options of the compiler are the same."""
    kernel = tuner.fn
    while hasattr(kernel.fn, "fn"):
        kernel = kernel.fn
    is_interpreted = type(kernel).__name__ == "InterpretedFunction"
    by_text: dict[str, Any] = {}
    for config in configs:
        settings = config.all_kwargs()
        names = [
            name
            for name in settings
            if not is_interpreted or name in config.kwargs or name in tuner.arg_names
        ]
        parts = [f"{name}={_text(settings[name])}" for name in names]
        parts += [f"pre_hook={_text(config.pre_hook)}"] * bool(config.pre_hook)
        by_text.setdefault(", ".join(parts) or "default", config)
    return by_text


def _text(value: object) -> str:
    """Without an address, as a saved case finds its config by this."""
    return getattr(value, "__name__", type(value).__name__) if callable(value) else str(value)
