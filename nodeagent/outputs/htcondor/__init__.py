"""The advert as the attributes of every startd on the node."""

from typing import TYPE_CHECKING, Annotated, Optional, TypedDict

from nodeagent.htcondor import classad
from nodeagent.outputs.base import Offer, Output, Receipt
from nodeagent.settings import Setting, User, boolean, duration
from nodeagent.system.files import Places

if TYPE_CHECKING:  # reading the config loads this module, and needs no state
    from nodeagent.advert.state import State


class Settings(TypedDict):
    """The [htcondor] table."""

    enabled: Annotated[bool, Setting(True, boolean, "Whether to publish to HTCondor.")]
    min_reconfig_gap: Annotated[
        float,
        Setting("2m", duration, "The least time before a gain goes out. A loss does not wait."),
    ]


class HTCondor(Output[Settings]):
    """Its methods import what they need, since every command that reads the config loads this."""

    name = table_name = "htcondor"
    settings = Settings
    formats = ("classad", "config")

    def destination(self, settings: Settings) -> str:
        return "the startd" if settings["enabled"] else ""

    def min_gap(self, settings: Settings) -> float:
        return settings["min_reconfig_gap"]

    def prepare(self) -> None:
        from nodeagent.htcondor import job_history  # noqa: F401
        from nodeagent.outputs.htcondor import publication  # noqa: F401

    def publish(
        self, settings: Settings, places: Places, state: "State", last: Optional[Receipt]
    ) -> Receipt:
        from nodeagent.outputs.htcondor.publication import Publication

        return Publication(places, state, last).run()

    def withdraw(self, settings: Settings, places: Places) -> Receipt:
        from nodeagent.outputs.htcondor.publication import Publication

        return Publication(places, None, None).run()

    def await_failed_job(self, job_log: str, user: Optional[User]) -> None:
        from nodeagent.htcondor import job_history

        job_history.await_failure(job_log, user)

    def render(self, form: str, settings: Settings, offer: Offer) -> list[str]:
        from nodeagent.htcondor import fragment

        if form == "config":
            return [fragment.HEAD, *fragment.attribute_lines(offer.advert)]
        return [f"{name} = {value}" for name, value in classad.quote_all(offer.advert)[0].items()]


OUTPUT = HTCondor()
