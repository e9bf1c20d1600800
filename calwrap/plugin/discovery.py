"""Find the installed plugins. One that is broken or contested is set aside, and the rest still work."""

import dataclasses
import inspect
from collections import defaultdict
from collections.abc import Iterable
from importlib.metadata import EntryPoint, entry_points

import pluggy

from calwrap.plugin import contract
from calwrap.plugin.contract import BatchTransform, Calibrator, Loss, Plugin
from calwrap.schema.errors import CalwrapError, cause, listing

TRAINING, CALIBRATORS = "calwrap", "calwrap.calibrators"  # entry-point groups: apart, since only the first needs torch
KINDS: dict[str, tuple[type[Plugin], ...]] = {TRAINING: (Loss, BatchTransform), CALIBRATORS: (Calibrator,)}


@dataclasses.dataclass(frozen=True)
class Installed:
    plugin: type[Plugin]
    package: str


@dataclasses.dataclass(frozen=True)
class Registry:
    plugins: dict[str, Installed]
    clashes: dict[str, str]  # plugin name → why it cannot be used
    broken: tuple[str, ...]

    @property
    def problems(self) -> list[str]:
        return [*self.broken, *self.clashes.values()]

    def find(self, name: str) -> type[Plugin]:
        if name in self.clashes:
            raise CalwrapError(self.clashes[name])
        if name not in self.plugins:
            known = f'There is no plugin "{name}". Installed: {listing(self.plugins, 50)}.'
            raise CalwrapError(" ".join([known, *self.broken]))
        return self.plugins[name].plugin


def discover(group: str = TRAINING) -> Registry:
    claims: dict[str, list[Installed]] = defaultdict(list)
    broken = []
    for entry in entry_points(group=group):
        package = entry.dist.name if entry.dist else entry.module
        try:
            for plugin in _load(entry):
                if Installed(plugin, package) not in claims[plugin.name]:
                    claims[plugin.name].append(Installed(plugin, package))
        except (Exception, SystemExit) as error:
            broken.append(f'The plugin "{entry.name}" of the package {package} failed to load: {cause(error)}.')
    clashes = {
        name: f'The plugin name "{name}" is claimed by {" and ".join(each.package for each in rivals)}. '
        "Uninstall one of them, or rename its plugin."
        for name, rivals in claims.items()
        if len(rivals) > 1
    }
    usable = {name: claims[name][0] for name in sorted(claims) if name not in clashes}
    return Registry(usable, clashes, tuple(broken))


def _load(entry: EntryPoint) -> list[type[Plugin]]:
    # A manager for each entry point, so that a hook that raises takes down only its own package.
    manager = pluggy.PluginManager("calwrap")
    manager.add_hookspecs(contract)
    manager.register(entry.load())
    plugins = [plugin for each in manager.hook.calwrap_plugins() if isinstance(each, Iterable) for plugin in each]
    if not plugins:
        raise TypeError("it has no calwrap_plugins() that is marked @hookimpl and returns a list of plugin classes")
    for plugin in plugins:
        check_class(plugin, entry.group)
    return plugins


def check_class(plugin: object, group: str = TRAINING) -> None:
    if not (inspect.isclass(plugin) and issubclass(plugin, KINDS[group])):
        kinds = " or ".join(kind.__name__ for kind in KINDS[group])
        raise CalwrapError(f"{plugin!r} must be a subclass of calwrap.plugin.{kinds}.")
    named = isinstance(getattr(plugin, "name", None), str)
    if inspect.isabstract(plugin) or not named or not dataclasses.is_dataclass(plugin):
        method = "fit" if group == CALIBRATORS else "build"
        raise CalwrapError(f"{plugin.__name__} must be a dataclass with a `name` and a `{method}` method.")
