"""The names under which a model's classes and their fields are stored, in model files and in pickles."""

from inspect import signature
from typing import Any

from streamsvm.kernels import Kernel
from streamsvm.kernels.learned.axes import Axes
from streamsvm.kernels.learned.metrics import Euclidean, Manhattan
from streamsvm.model.errors import ErrorModel
from streamsvm.model.expansion import Expansion, Routing
from streamsvm.model.model import KnownRows, Model
from streamsvm.model.partition import PartitionTree
from streamsvm.model.report import Candidate, Choice, Compression, Level, Report, Stage, Step
from streamsvm.model.stages import CellTree, Stages, Term
from streamsvm.model.table import TableColumn, TableEncoding
from streamsvm.model.training_rows import NamedRows, Profile
from streamsvm.rows.scaling import Scaling


class Record:
    """How a class is stored whose constructor takes its fields by name, as a dataclass or a named tuple does.

    `stored_fields` has a name for each of the class's fields, in their order, so that code may rename a field and
    files stay the same. Without it, the fields are stored under their own names.
    """

    def __init__(self, cls: Any, stored_fields: str = "") -> None:
        own = list(signature(cls).parameters)
        self.cls, self._attributes = cls, dict(zip(stored_fields.split() or own, own, strict=True))

    def fields_of(self, value: Any) -> dict[str, Any]:
        return {name: getattr(value, attribute) for name, attribute in self._attributes.items()}

    def build(self, stored: dict[str, Any]) -> Any:
        return self.cls(**{self._attributes[name]: value for name, value in stored.items()})


# The strings are part of the stored formats, and never change. A field that is added needs a default.
RECORDS = {
    "Model": Record(
        Model,
        "scheme expansion report n_features first_index feature_names support classes vector_classes class_order "
        "scales sigmoids noise density_marks eigenvalues table target_scaling known_rows array_table link fills "
        "is_logarithmic errors background profile named_rows",
    ),
    "ErrorModel": Record(ErrorModel, "scale cuts quantiles low high is_whole"),
    "Profile": Record(Profile, "n_rows starts marks shares centres design_effects sampled_share"),
    "NamedRows": Record(NamedRows, "rows offsets characters"),
    "KnownRows": Record(KnownRows, "trained limit digest share contents ids identities pairs_digest"),
    "TableEncoding": Record(TableEncoding),
    "TableColumn": Record(TableColumn),  # a dataset stores these two under their own names as well
    "Expansion": Record(Expansion, "kernel vectors coefficients intercepts routing addends stages"),
    "Routing": Record(Routing, "tree vector_leaves intercepts"),
    "PartitionTree": Record(PartitionTree, "columns normals cuts children"),
    "Stages": Record(Stages, "axes terms is_logarithmic"),
    "StageAxes": Record(Axes, "features starts knots"),
    "StageTerm": Record(Term, "metric vectors coefficients weights constant tree"),
    "ManhattanMetric": Record(Manhattan, "warp radii"),
    "EuclideanMetric": Record(Euclidean, "warp lines projection softness"),
    "CellTree": Record(CellTree, "entries cuts children"),
    "Scaling": Record(Scaling, "factor offset"),
    "Report": Record(
        Report,
        "converged kkt_gap objective duality_gap passes kernel_evaluations iterations support_vectors rows seconds "
        "strategy global_optimum approximation message levels history problems audited_rows compression stages "
        "choice",
    ),
    "Compression": Record(Compression, "vectors_before vectors moved rows error agreement score_before score"),
    "Level": Record(Level, "partitions rows support_vectors seconds"),
    "Stage": Record(Stage, "description terms cells score is_kept seconds"),
    "Choice": Record(Choice, "chosen metric rows candidates"),
    "Candidate": Record(Candidate, "name scores parameters"),
    "Step": Record(Step, "seconds gap support_vectors"),
}
_NAMES = {record.cls: name for name, record in RECORDS.items()}


def record_of(value: Any) -> tuple[str, Record] | None:
    """The name under which the value is stored, and how. None if the value is not a record."""
    if isinstance(value, Kernel):
        return value.name_in_files(), Record(type(value))
    return (name, RECORDS[name]) if (name := _NAMES.get(type(value))) else None


def record_named(name: str) -> Record | None:
    """A kernel is looked up among the classes that are already defined, so a name never causes an import."""
    if name in RECORDS:
        return RECORDS[name]
    return Record(kind) if (kind := Kernel.registry().get(name)) else None
