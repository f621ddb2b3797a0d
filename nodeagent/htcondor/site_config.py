"""What the site's own HTCondor config says of the advert's names, and edits not yet applied."""

import re
from typing import NamedTuple, Optional

from nodeagent.htcondor import classad
from nodeagent.htcondor.fragment import EXTENDED
from nodeagent.htcondor.tools import Macro, Macros
from nodeagent.model import Expression, Value, Values, same
from nodeagent.text import show

LIST_OF_ATTRIBUTES = re.compile(r"(?:^|[._])STARTD_(?:ATTRS|EXPRS)$")
# A prefix that makes a macro win over the plain name: for the startd, or for some of its slots.
SCOPE = re.compile(r"^(?:[\w.]+\.)?(SLOT(?:_TYPE_)?\d+_)?")
# $(NAME), $(NAME:default), $INT(NAME) and the like.
USE = re.compile(r"\$\w*\((\w+)(:?)")


class Definition(NamedTuple):
    """The site's macro with the name of one of our attributes."""

    macro: Macro
    is_scoped: bool
    is_per_slot: bool

    @property
    def value(self) -> Optional[Value]:
        try:
            return classad.parse(self.macro.expanded or "undefined")
        except ValueError:
            return Expression(expression=self.macro.expanded)


class Agreement(NamedTuple):
    """How the advert and the site's config go together. Each is by the advert's name."""

    ours: Values  # what goes into the fragment
    config_only: set[str]  # a change of these takes a reconfig
    notes: dict[str, str]  # disagreements
    refused: dict[str, str]


class SiteConfig:
    """The macros without the agent's fragment."""

    def __init__(self, macros: Macros) -> None:
        self.listed: set[str] = set()  # names that the site puts in the ad itself
        self.used: dict[str, Macro] = {}  # names that some macro expands, and that macro
        self.have_defaults: set[str] = set()  # of those, the ones written $(NAME:default)
        self.definitions: dict[str, Definition] = {}
        for name, macro in sorted(macros.items(), key=lambda item: len(item[0])):
            scope = SCOPE.match(name)
            assert scope
            if macro.text:
                definition = Definition(macro, bool(scope[0]), bool(scope[1]))
                self.definitions[name[scope.end() :]] = definition
            if LIST_OF_ATTRIBUTES.search(name):
                self.listed.update(re.findall(r"\w+", macro.expanded.upper()))
            for used, colon in USE.findall(macro.text.upper()) if macro.is_from_a_file else ():
                self.used[used] = macro
                self.have_defaults.update([used] if colon else [])

    def attribute(self, name: str) -> Optional[Definition]:
        """The site's own attribute of this name."""
        return self.definitions.get(name.upper()) if name.upper() in self.listed else None

    def agree(self, advert: Values) -> Agreement:
        """The agent may take a claim away. It grants none that the site denies."""
        result = Agreement({}, set(), {}, {})
        for name, ours in advert.items():
            theirs = self.definitions.get(name.upper())
            if why := self._other_purpose(name.upper(), ours, theirs):
                result.refused[name] = why
                continue
            if theirs and not same(theirs.value, ours):
                found = f"{theirs.macro.file} has {show(theirs.value)}"
                if ours is not False:
                    result.notes[name] = f"{found}, which stands; the agent finds {show(ours)}"
                    continue
                result.notes[name] = f"{found}; the agent's false wins"
            result.ours[name] = ours
            if name.upper() in self.used or (theirs and theirs.is_scoped):
                result.config_only.add(name)
        return result

    def _other_purpose(self, name: str, ours: Value, theirs: Optional[Definition]) -> str:
        """Why defining this name would change more than an attribute, or ""."""
        if theirs is None:
            # A flag with a default, as in $(HAS_X:False), is there for us to set.
            is_knob = name in self.have_defaults and not isinstance(ours, bool)
            return f"{self.used[name].file} uses it as a config macro" if is_knob else ""
        are_flags = isinstance(ours, bool) and isinstance(theirs.value, bool)
        if name in self.listed and (name not in self.used or are_flags):
            return ""
        if theirs.macro.is_from_a_file and name not in self.used and are_flags:
            return ""
        if theirs.macro.is_from_a_file and same(theirs.value, ours):
            return ""
        owner = theirs.macro.file if theirs.macro.is_from_a_file else "HTCondor"
        return f"{owner} defines it as a config macro"


def unread_edits(loaded: Macros, files: Macros, site_only: Macros, fragment_path: str) -> list[str]:
    """The files whose settings differ from those that the startd has loaded."""
    edited = set()
    names = loaded.keys() | files.keys()
    # The startd shows the value of STARTD.NAME under NAME too, and the tool does not.
    shadowed = {name.rpartition(".")[2] for name in names if "." in name}
    for name in names - shadowed:
        old, new = loaded.get(name), files.get(name)
        if name in EXTENDED:  # these also hold what the fragment has added
            new = site_only.get(name)
            if new and new.is_from_a_file and not _words(new) <= _words(old):
                edited.add(new.file)
        elif not any(macro and macro.file == fragment_path for macro in (old, new)):
            written = [macro for macro in (new, old) if macro and macro.is_from_a_file]
            if written and _text(old) != _text(new):
                edited.add(written[0].file)
    return sorted(edited)


def _text(macro: Optional[Macro]) -> str:
    return macro.text if macro else ""


def _words(macro: Optional[Macro]) -> set[str]:
    return set(re.findall(r"[\w-]+", _text(macro)))
