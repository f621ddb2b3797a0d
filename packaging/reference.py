"""Write the reference pages under docs/ from the declarations in the code."""

import json
from collections.abc import Iterable
from pathlib import Path

from nodeagent.advert import health, identity
from nodeagent.config.schema import SCHEDULE, TABLES, schema_for
from nodeagent.outputs.prometheus import METRICS, PREFIX
from nodeagent.probes import CHECKS, DERIVED, PROBES, load_check
from nodeagent.probes.checks.base import CheckSettings
from nodeagent.settings import Setting, settings_of

DOCS = Path(__file__).resolve().parent.parent / "docs"
OF_ALL_CHECKS = settings_of(CheckSettings)
GENERATED = "<!-- Generated from the code by `make docs`. -->\n"

ATTRIBUTES = """
Names ignore letter case. An attribute that cannot be known is left out, which HTCondor reads as
`undefined`. [probes.md](probes.md) says how each is found.
"""
BOOKKEEPING = """
## in HTCondor only

| name | type | meaning |
|---|---|---|
| `NODEAGENT_LAST_LOSS` | integer | Claims made up to this time take no further job. |
| `NODEAGENT_UPDATED` | string | What was sent by update, and so masks the config. |
"""
SETTINGS = """
The config is `/etc/nodeagent/nodeagent.toml`, then `conf.d/*.toml` beside it in name order. A later
file replaces single keys. With no file the defaults apply. Files are UTF-8 TOML; table names and
settings ignore letter case. A duration is `"90s"`, `"1h 30m"` or a number of seconds.

Each probe's table, and each `[probe.NAME]` under it, also takes `enabled`, `interval` and
`timeout`. They are inherited from the table above, and at the top from `[agent]`. Each
[health check](health.md), from `[filesystem]` on, also takes `when` and `severity` as `[health]`
does, and `fail_after`: the bad readings in a row that make it false, by default 1.
"""
NAMED_VALUES = """
## `[attributes]` and `[expressions]`

Each key is an attribute. `[attributes]` takes strings, numbers, booleans and lists; `[expressions]`
takes ClassAd expressions as strings. See [site-knowledge.md](site-knowledge.md).

## Limits

| what | limit |
|---|---|
| a config file | 1 MiB |
| `[software.NAME]`, `[site_probe.NAME]` or any other named tables | 1,000 of a kind |
| repositories | 500 |
| attributes that a config declares | 6,000 |
| a string or an expression | 15 KiB |
| an interval or a timeout | 0.1 s to a year |
| output of a version command; of a site probe | 64 KiB; 256 KiB |
| NVIDIA cards | 64 |
| overrides | 200 |
| the daemon's state (`state.json`) | 32 MiB; past it `/metrics` answers 503 |
| jobs at the gate | 256 at once, and 8 KiB of names each; a further one starts unchecked |
| metrics clients | 256 at once, 10 s and 8 KiB of request each |
"""
METRICS_TEXT = """
They are served at `/metrics` on `[metrics] listen`, with no TLS or authentication, and written to
`[metrics] textfile`. A scrape starts no probe. The textfile is rewritten when an attribute or a
status changes, and otherwise once in each `[agent] interval`.

`contrib/prometheus/alerts.yml` has alert rules and `contrib/grafana/nodeagent.json` a dashboard;
packages put both under `/usr/share/nodeagent`. The dashboard's queries are tested on a real
Prometheus. It has not been opened in Grafana.
"""


def table(head: str, rows: Iterable[Iterable[str]]) -> str:
    lines = [head, "|".join("---" for _ in head.split("|")), *(" | ".join(row) for row in rows)]
    return "\n" + "".join(f"| {line} |\n" for line in lines)


def attributes_page() -> str:
    derived = (*(each.attribute for each in DERIVED), *health.ATTRIBUTES)
    groups = {
        **{probe.name: probe.attributes for probe in PROBES},
        "checks": tuple(flag for check in map(load_check, CHECKS) for flag in check.attributes),
        "derived": derived,
        "the agent": identity.ATTRIBUTES,
    }
    return (
        f"# Attributes\n{ATTRIBUTES}"
        + "".join(
            f"\n## {name}\n"
            + table("name | type | meaning", ((f"`{a.name}`", a.type, a.help) for a in group))
            for name, group in groups.items()
        )
        + BOOKKEEPING
    )


def settings_section(title: str, settings: dict[str, Setting]) -> str:
    is_check = title.partition(".")[0] in CHECKS
    rows = [
        (f"`{key}`", "" if each.default is None else f"`{json.dumps(each.default)}`", each.help)
        for key, each in settings.items()
        if each is not SCHEDULE.get(key) and not (is_check and each is OF_ALL_CHECKS.get(key))
        if not (is_check and each.inherited and title.endswith(".NAME"))
    ]
    return f"\n## `[{title}]`\n" + table("setting | default | meaning", rows) if rows else ""


def settings_page() -> str:
    sections = (
        settings_section(name, schema_for(name).settings)
        + settings_section(f"{name}.NAME", schema_for(name).entry_settings)
        for name in (*TABLES, *CHECKS)
    )
    return f"# Settings\n{SETTINGS}{''.join(sections)}{NAMED_VALUES}"


def metrics_page() -> str:
    metrics = (*METRICS, *(metric for check in map(load_check, CHECKS) for metric in check.metrics))
    rows = ((f"`{PREFIX}{each.name}`", ", ".join(each.labels), each.help) for each in metrics)
    return f"# Metrics\n{METRICS_TEXT}{table('name | labels | meaning', rows)}"


def pages() -> dict[Path, str]:
    texts = {
        "attributes": attributes_page(),
        "settings": settings_page(),
        "metrics": metrics_page(),
    }
    return {DOCS / f"{name}.md": GENERATED + text for name, text in texts.items()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
