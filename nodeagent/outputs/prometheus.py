"""The agent's state as Prometheus metrics."""

import time
from collections.abc import Iterator
from typing import Any, Optional

from nodeagent import __version__
from nodeagent.advert.state import State
from nodeagent.model import STATUSES, Config, Metric
from nodeagent.outputs import CONFIRMED, FAILED, UNUSED, Receipt
from nodeagent.probes import PROBES
from nodeagent.system import files
from nodeagent.system.files import Places
from nodeagent.text import printable, shorten

PREFIX = "nodeagent_"
TARGET = ("probe", "target")
METRICS = (
    Metric("build_info", ("version",), "Always 1."),
    Metric("attribute", ("name",), "An advertised number, or boolean as 1 or 0."),
    Metric("attribute_info", ("name", "value"), "An advertised string; always 1."),
    Metric("attribute_held", ("name",), "1 while a change of this attribute is held back."),
    Metric("override_end_timestamp_seconds", ("name",), "When this attribute's override ends."),
    Metric("probe_status", (*TARGET, "status"), "1 for the status of the last reading, else 0."),
    Metric("probe_duration_seconds", TARGET, "How long the last reading took."),
    Metric("advert_confirmed", ("scheduler",), "1 if the scheduler has read back the advert."),
    Metric("reconfigs_total", ("scheduler",), "Reconfigs and node updates that the agent caused."),
    Metric("config_ok", (), "0 if the last reload failed and the old config is in force."),
    Metric("heartbeat_timestamp_seconds", (), "When the agent last vouched for the advert."),
    *(metric for probe in PROBES for metric in probe.metrics),
)


def samples(state: State) -> Iterator[tuple[str, list[str], float]]:
    yield "build_info", [__version__], 1
    yield "config_ok", [], not state.config_error
    yield "heartbeat_timestamp_seconds", [], round(time.time() - state.age)
    for name, value in state.advert.items():
        if isinstance(value, (int, float)):
            yield "attribute", [name], value
        elif isinstance(value, str):
            yield "attribute_info", [name, shorten(value)], 1
    yield from (("attribute_held", [name], 1) for name in state.held)
    for name, override in state.overrides.items():
        yield "override_end_timestamp_seconds", [name], round(override["until"])
    for key, reading in state.readings.items():
        target = key.split(":", 1)
        yield from (
            ("probe_status", [*target, each], each == reading["status"]) for each in STATUSES
        )
        yield "probe_duration_seconds", target, round(reading["seconds"], 4)
        yield from reading["samples"]
    for name, receipt in state.outputs.items():
        if name != "textfile" and receipt["status"] != UNUSED:
            yield "advert_confirmed", [name], receipt["status"] == CONFIRMED
        if name != "textfile":
            yield "reconfigs_total", [name], receipt["updates"]


def render(state: State) -> bytes:
    # The library costs 12 MiB and 70 ms, so only the child that needs it loads it.
    from prometheus_client import CollectorRegistry, generate_latest
    from prometheus_client.metrics_core import CounterMetricFamily, GaugeMetricFamily

    families: dict[str, Any] = {}
    for name, labels, meaning in METRICS:
        kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
        families[name] = kind(PREFIX + name, meaning, labels=labels)
    for name, label_values, number in samples(state):
        families[name].add_metric(list(map(printable, label_values)), float(number))

    class Collector:
        def collect(self) -> list[Any]:
            return [family for family in families.values() if family.samples]

    registry = CollectorRegistry()
    registry.register(Collector())
    return generate_latest(registry)


def publish(config: Config, places: Places, state: State, last: Optional[Receipt]) -> Receipt:
    path = config["metrics"]["textfile"]
    try:
        files.write(path, render(state))
    except OSError as error:
        return Receipt(FAILED, f"cannot write {path}: {error.strerror}")
    return Receipt(CONFIRMED, f"metrics are written to {path}", config["agent"]["interval"])


def withdraw(config: Config, places: Places) -> Receipt:
    files.remove(config["metrics"]["textfile"])
    return Receipt(CONFIRMED, f"removed {config['metrics']['textfile']}")
