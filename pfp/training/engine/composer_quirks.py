"""Working round what Composer's Trainer does with paths, with the process, and while it waits for a rank."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partialmethod
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from composer.core import State, engine
from composer.utils import collect_env, dist


@contextmanager
def plain_path(path: Path) -> Iterator[Path]:
    """Yield `path`, or a link to it if it has symbols that Composer would read as a template or as parts of a URL."""
    if not re.search(r"[{}#?]", str(path)):
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="pfp-") as scratch:
        link = Path(scratch) / f"link{'' if path.is_dir() else '.pt'}"
        link.symlink_to(path)
        yield link


@contextmanager
def building_a_trainer() -> Iterator[None]:
    """Build a Trainer in this block, and close its engine yourself. If the block fails, that is done for you."""
    with ExitStack() as closing:
        # Its hook at exit would keep the model alive. `atexit.unregister` would also drop those of other Trainers.
        hooks = SimpleNamespace(register=closing.callback, unregister=lambda hook: None)
        # It polls for rank 0's signal file without end. The barrier that follows does the same, within dist_timeout.
        no_polling = mock.patch.object(dist, "local_rank_zero_download_and_wait", nullcontext)
        # It would refuse to resume if a weight has had no gradient yet, and so has no state in the optimizer.
        loading = mock.patch.object(State, "load_optim_state", partialmethod(State.load_optim_state, strict=False))
        # For the processor's name, which it then keeps, it would start a process that times the clock for a second.
        cpuinfo = collect_env.cpuinfo.cpuinfo
        naming = mock.patch.object(collect_env.cpuinfo, "get_cpu_info", cpuinfo._get_cpu_info_from_proc_cpuinfo)
        with mock.patch.object(engine, "atexit", hooks), no_polling, loading, naming:
            yield
        closing.pop_all()
