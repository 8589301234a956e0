"""An autotuner that times nothing. The case picks the config."""

import random
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import triton
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime import errors
from triton.runtime.autotuner import Autotuner

from opfuzz._core.case import TRIAL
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
    key = _key(tuner, named | kwargs)
    configs = _cacheable(tuner, key, pruned)
    seen.note_blocks(value for config in configs for value in config.kwargs.values())
    by_text = _by_text(tuner, configs)
    seen.options[kernel] = list(dict.fromkeys([*seen.options.get(kernel, ()), *by_text]))
    texts = _in_order(kernel, list(by_text), seen.plan.turn)
    is_tuning = seen.plan.has_trial and len(tuner.configs if _TRIES_A_SOLE_CONFIG else pruned) > 1
    # A later launch with the same key finds it cached.
    if is_tuning := is_tuning and (tuner, key) not in seen.tuned:
        # One config's trial stands for all. They would hide what the chosen one leaves unwritten.
        timed = [text for text in by_text if by_text[text] in pruned] or texts
        rivals = _in_order(kernel + TRIAL, timed, seen.plan.turn)
        _first_usable(
            kernel, rivals, TRIAL, lambda text: _trial(tuner, by_text[text], args, kwargs)
        )
        seen.tuned.add((tuner, key))

    def launch(text: str) -> Any:
        config = tuner.best_config = by_text[text]
        meta = dict(**kwargs, **config.all_kwargs())
        if is_tuning:
            tuner.pre_hook(named | meta, reset_only=True)
        if config.pre_hook:
            config.pre_hook(named | meta)
        return tuner.fn.run(*args, **meta)

    return _first_usable(kernel, texts, "", launch)


def _first_usable(kernel: str, texts: list[str], role: str, launch: Callable[[str], Any]) -> Any:
    seen, name = launches.current, kernel + role
    for text in texts:
        if name not in seen.configs:
            seen.configs[name] = text
            seen.on_config(seen)
        try:
            return launch(text)
        except _UNUSABLE:
            if text == texts[-1]:
                raise
            seen.unusable.add((kernel, text))
            if seen.configs[name] == text:
                del seen.configs[name]


def _key(tuner: Any, named: dict[str, Any]) -> tuple[Any, ...]:
    dtypes = [value.dtype for value in named.values() if hasattr(value, "dtype")]
    return *(named.get(name) for name in tuner.keys if len(tuner.configs) > 1), *dtypes


def _cacheable(tuner: Any, key: tuple[Any, ...], pruned: list[Any]) -> list[Any]:
    """Triton prunes only for a new key, so an earlier call's config may serve this one too."""
    if not (tuner.early_config_prune or tuner.perf_model):
        return pruned
    earlier: list[Any] = _unpruned.setdefault(tuner, {}).setdefault(key, [])
    earlier += [config for config in pruned if config not in earlier]
    return earlier


def _trial(tuner: Any, config: Any, args: Any, kwargs: Any) -> None:
    meta = dict(**kwargs, **config.all_kwargs())
    named = tuner.nargs | meta
    if config.pre_hook:
        config.pre_hook(named)
    tuner.pre_hook(named)
    try:
        tuner.fn.run(*args, **meta)
    except Exception as error:
        tuner.post_hook(named, exception=error)
        raise
    tuner.post_hook(named, exception=None)


def _in_order(name: str, texts: list[str], turn: int) -> list[str]:
    """The case's pick first. As many cases in a row as there are configs pick each one once."""
    lap, position = divmod(turn, len(texts))
    # Shuffled, so that the configs of two kernels meet in ever new pairs.
    texts = random.Random(f"{name} {lap}").sample(texts, len(texts))
    wanted = launches.current.configs.get(name), launches.current.plan.configs.get(name)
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
