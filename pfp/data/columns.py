"""Which kind each of a dataset's columns is: by the user's keys, then its metadata and names, and then its values."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from numpy.typing import NDArray

from pfp.core.columns import Fact, Source
from pfp.core.errors import PfpError, require_choice
from pfp.core.spec import Spec
from pfp.data.column_names import color_column_of
from pfp.data.episodes import Column, Episodes
from pfp.data.kinds import KINDS, Kind
from pfp.data.settings import DatasetSettings

# In a dataset's metadata, where every view passes them on. A copy of the dataset leaves out what begins with `pfp_`.
_DECLARED_KINDS = "pfp_declared_kinds"
_TRAINING_ONLY = "pfp_training_only"


@dataclass(frozen=True)
class Reading:
    """What a column is taken for. Without a `kind` it may be any of `candidates`, which are none for text."""

    kind: Fact[str] | None
    candidates: tuple[Kind, ...] = ()

    def may_be(self, kinds: Collection[str]) -> bool:
        return any(kind.name in kinds for kind in self.candidates)


def declare_columns(episodes: Episodes, settings: DatasetSettings, training_only: Collection[str] = ()) -> None:
    """Note the kinds that the user's keys give, and the columns that are neither to be observed nor predicted."""
    episodes.metadata[_TRAINING_ONLY] = list(training_only)
    for name, kind in settings.kinds.items():
        require_choice(f"dataset.kinds.{name}", kind, KINDS)
        if name in episodes.columns and name not in settings.intrinsics:
            column = episodes.require(name)
            if not (column.is_numeric and KINDS[kind].fits(column)):
                raise PfpError(
                    f"dataset.kinds.{name}={kind} needs numbers of {KINDS[kind].shapes.replace('COLUMN', name)}, but "
                    f"{episodes.path} holds {column.dtype} of shape {column.shape} there."
                )
    for name, kind in {**settings.kinds, **dict.fromkeys(settings.intrinsics, "cloud")}.items():
        declare_kind(episodes, name, Fact(kind, "key"))


def declare_kind(episodes: Episodes, name: str, kind: Fact[str]) -> None:
    episodes.metadata[_DECLARED_KINDS] = {**episodes.metadata.get(_DECLARED_KINDS, {}), name: kind}


def declare_only_cloud(episodes: Episodes, source: Source) -> None:
    """Take the one column that may be a cloud for one, where `source` says that the dataset has a cloud."""
    candidates = unsettled_columns(episodes, ("cloud",))
    if len(candidates) == 1 and not names_of_kind(episodes, "cloud"):
        declare_kind(episodes, candidates[0], Fact("cloud", source))


def inherit_kinds(episodes: Episodes, loaded: Spec) -> None:
    """Take the columns that the data leaves open for what a loaded model took them for."""
    for observation in loaded.observations:
        if observation.key in episodes.columns and classify(episodes, observation.key).may_be([observation.kind]):
            declare_kind(episodes, observation.key, Fact(observation.kind, "bundle"))


def is_training_only(episodes: Episodes, name: str) -> bool:
    return name in episodes.metadata.get(_TRAINING_ONLY, ())


def classify(episodes: Episodes, name: str) -> Reading:
    """Find a readable column's kind."""
    column = episodes.columns[name]
    if declared := episodes.metadata.get(_DECLARED_KINDS, {}).get(name):
        return Reading(declared)
    stored = episodes.metadata.get("kinds")
    stated = stored.get(name) if isinstance(stored, Mapping) else None
    stated = stated or ("image" if name in episodes.declared_cameras else None)
    if stated in KINDS and column.is_numeric and KINDS[stated].fits(column):
        return Reading(Fact(stated, "metadata"))

    def read_frame() -> NDArray:
        middle = int(episodes.lengths[0]) // 2
        return episodes.read(name, 0, middle, middle + 1)[0]

    return classify_column(name, column, read_frame)


def classify_column(name: str, column: Column, read_frame: Callable[[], NDArray]) -> Reading:
    """Find the kind of a column about which nothing is declared. `read_frame` reads one step of it, if need be."""
    if not column.is_numeric:
        return Reading(None)
    candidates = tuple(kind for kind in KINDS.values() if kind.is_candidate(name, column))
    if len(candidates) == 1:
        return Reading(Fact(candidates[0].name, "values"))
    named = [kind for kind in candidates if kind.is_named(name, column)]
    if len(named) == 1:
        return Reading(Fact(named[0].name, "name"))
    try:
        evident = [kind for kind in candidates if kind.is_evident(name, column, read_frame)]
    except PfpError:  # A damaged column is refused as that if it is used, and does no harm otherwise.
        evident = []
    return Reading(Fact(evident[0].name, "values")) if len(evident) == 1 else Reading(None, candidates)


def kind_name(episodes: Episodes, name: str) -> str | None:
    """Name a readable column's kind, if it is known."""
    kind = classify(episodes, name).kind
    return kind.value if kind else None


def require_kind(episodes: Episodes, name: str) -> Fact[str]:
    """Return the kind of a column that is to be observed, or refuse with the keys that would settle it."""
    column = episodes.require(name)
    reading = classify(episodes, name)
    if reading.kind:
        return reading.kind
    if not reading.candidates:
        raise PfpError(f"{episodes.path}: {name!r} holds {column.dtype}, and no numbers. Take it out of obs_keys.")
    middle = int(episodes.lengths[0]) // 2
    episodes.read(name, 0, middle, middle + 1)  # If damage is what keeps it unknown, that is the refusal.
    raise PfpError(
        f"Cannot tell what {name!r} of {episodes.path} is, which holds {column.dtype} of shape {column.shape}. "
        + ways_to_settle(name, reading)
    )


def ways_to_settle(name: str, reading: Reading) -> str:
    return " ".join(f"For {kind.noun}, set dataset.kinds.{name}={kind.name}." for kind in reading.candidates)


def observable_columns(episodes: Episodes) -> list[str]:
    """List the readable columns, without those that only training reads, and without a cloud's colours."""
    colors = {color_column_of(name) for name, column in episodes.columns.items() if KINDS["cloud"].fits(column)}
    is_color = {name: name in colors and len(column.shape) == 2 for name, column in episodes.columns.items()}
    return [name for name in episodes.columns if not (is_color[name] or is_training_only(episodes, name))]


def names_of_kind(episodes: Episodes, kind: str) -> list[str]:
    """List the observable columns that are known to be of one kind."""
    return [name for name in observable_columns(episodes) if kind_name(episodes, name) == kind]


def unsettled_columns(episodes: Episodes, kinds: Collection[str]) -> list[str]:
    """List the observable columns whose kind is not known, and may be one of `kinds`."""
    return [name for name in observable_columns(episodes) if classify(episodes, name).may_be(kinds)]


def list_columns(episodes: Episodes) -> str:
    """List every column with its shape, for an error message."""
    readable = [f"{name} {column.shape}" for name, column in episodes.columns.items()]
    unreadable = [f"{name} (unreadable: {reason})" for name, reason in episodes.unreadable.items()]
    return ", ".join(readable + unreadable)
