"""The agent's state as Prometheus metrics."""

import time
from collections.abc import Iterator
from types import SimpleNamespace
from typing import TYPE_CHECKING, Annotated, Any, Optional, TypedDict

from nodeagent import __version__
from nodeagent.model import CONFIRMED, STATUSES, UNCONFIRMED, UNUSED, Metric, Sample
from nodeagent.outputs.base import Output, Receipt
from nodeagent.probes import PROBES
from nodeagent.settings import Setting, absolute_path, address, or_empty
from nodeagent.system import files
from nodeagent.system.files import Places
from nodeagent.text import printable, shorten

if TYPE_CHECKING:  # reading the config loads this module, and needs no state
    from nodeagent.advert.state import OutputState, State

PREFIX = "nodeagent_"
NETWORKING = ("ssl", "http.server", "urllib.error", "urllib.request", "wsgiref.simple_server")
TARGET = ("probe", "target")
METRICS = (
    BUILD := Metric("build_info", ("version",), "Always 1."),
    NUMBER := Metric("attribute", ("name",), "An advertised number, or boolean as 1 or 0."),
    STRING := Metric("attribute_info", ("name", "value"), "An advertised string; always 1."),
    HELD := Metric("attribute_held", ("name",), "1 while a change of this attribute is held back."),
    OVERRIDE := Metric(
        "override_end_timestamp_seconds", ("name",), "When this attribute's override ends."
    ),
    STATUS := Metric(
        "probe_status", (*TARGET, "status"), "1 for the status of the last reading, else 0."
    ),
    DURATION := Metric("probe_duration_seconds", TARGET, "How long the last reading took."),
    CONFIRMATION := Metric(
        "advert_confirmed", ("scheduler",), "1 if the scheduler has read back the advert."
    ),
    RECONFIGS := Metric(
        "reconfigs_total", ("scheduler",), "Reconfigs and node updates that the agent caused."
    ),
    UPDATES := Metric("updates_total", ("scheduler",), "Changes that were sent with no reconfig."),
    GATE := Metric(
        "gate_jobs_total", ("verdict",), "Jobs that `passed`, were `returned` or went `unchecked`."
    ),
    CONFIG_OK := Metric(
        "config_ok", (), "0 while the files are bad and the last good config is in force."
    ),
    HEARTBEAT := Metric(
        "heartbeat_timestamp_seconds", (), "When the agent last vouched for the advert."
    ),
    *(metric for probe in PROBES for metric in probe.metrics),
)


def samples(state: "State") -> Iterator[Sample]:
    yield BUILD.sample(1, __version__)
    yield CONFIG_OK.sample(not state.config_error)
    yield HEARTBEAT.sample(round(time.time() - state.age))
    for name, value in state.advert.items():
        if isinstance(value, (int, float)):
            yield NUMBER.sample(value, name)
        elif isinstance(value, str):
            yield STRING.sample(1, name, shorten(value))
    if state.has_gate:
        yield from (GATE.sample(count, verdict) for verdict, count in state.gate_answers.items())
    yield from (HELD.sample(1, name) for name in state.held)
    for name, override in state.overrides.items():
        yield OVERRIDE.sample(round(override["until"]), name)
    for key, reading in state.readings.items():
        target = key.split(":", 1)
        yield from (STATUS.sample(each == reading.status, *target, each) for each in STATUSES)
        yield DURATION.sample(round(reading.seconds, 4), *target)
        yield from reading.samples
    for name, output in schedulers(state).items():
        if output["status"] != UNUSED:
            yield CONFIRMATION.sample(output["status"] == CONFIRMED, name)
        yield RECONFIGS.sample(output["updates"], name)
        yield UPDATES.sample(output["light_updates"], name)


def schedulers(state: "State") -> dict[str, "OutputState"]:
    return {
        name: each for name, each in state.outputs.items() if not name.startswith(Textfile.name)
    }


Rendered = dict[str, tuple[list[Sample], bytes]]  # by metric: its samples, and their text


def render(state: "State", cache: Optional[Rendered] = None) -> bytes:
    """With the `cache` of an earlier call, only the metrics that have changed are formatted."""
    cache = {} if cache is None else cache
    metrics = (*METRICS, *state.check_metrics)
    grouped: dict[str, list[Sample]] = {metric.name: [] for metric in metrics}
    for sample in samples(state):
        grouped[sample["metric"]].append(sample)
    for metric in metrics:
        found, last = grouped[metric.name], cache.get(metric.name)
        if not last or last[0] != found:
            cache[metric.name] = found, exposition(metric, found) if found else b""
    return b"".join(cache[metric.name][1] for metric in metrics)


def exposition(metric: Metric, found: list[Sample]) -> bytes:
    # The library is large and slow to load, so only a child that needs it loads it.
    from prometheus_client import generate_latest
    from prometheus_client.metrics_core import CounterMetricFamily, GaugeMetricFamily

    kind = CounterMetricFamily if metric.name.endswith("_total") else GaugeMetricFamily
    family = kind(PREFIX + metric.name, metric.help, labels=metric.labels)
    for sample in found:
        family.add_metric(list(map(printable, sample["labels"])), float(sample["value"]))
    collector: Any = SimpleNamespace(collect=lambda: [family])
    return generate_latest(collector)


def load_without_networking() -> None:
    """For a process that only formats: the library's own server and push client take 9 MiB."""
    from nodeagent.system.placeholders import import_without

    import_without("prometheus_client", NETWORKING)


def textfile(value: Any) -> str:
    path = absolute_path(value)
    if not path.endswith(".prom"):
        raise ValueError("an absolute path that ends in .prom, as node_exporter requires")
    return path


class Settings(TypedDict):
    """The [metrics] table."""

    listen: Annotated[
        str, Setting("127.0.0.1:10618", or_empty(address), 'Where to serve; "" for none.')
    ]
    textfile: Annotated[str, Setting("", or_empty(textfile), "A .prom file for node_exporter.")]


class Textfile(Output[Settings]):
    """The metrics as a file. The daemon's metrics server serves the same page."""

    name, table_name = "textfile", "metrics"
    settings = Settings
    is_scheduler = False

    def destination(self, settings: Settings) -> str:
        return settings["textfile"]

    def content(self, state: "State") -> object:
        statuses = [reading.status for reading in state.readings.values()]
        marks = list(state.held), list(state.overrides), state.config_error
        return super().content(state), statuses, marks, schedulers(state)

    def publish(
        self, settings: Settings, places: Places, state: "State", last: Optional[Receipt]
    ) -> Receipt:
        path = settings["textfile"]
        try:
            files.write(path, render(state))
        except OSError as error:
            return Receipt(UNCONFIRMED, f"cannot write {path}: {error.strerror}")
        return Receipt(CONFIRMED, f"metrics are written to {path}")

    def withdraw(self, settings: Settings, places: Places) -> Receipt:
        files.remove(settings["textfile"])
        return Receipt(CONFIRMED, f"removed {settings['textfile']}")


OUTPUT = Textfile()
