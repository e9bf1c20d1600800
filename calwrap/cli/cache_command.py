import click

from calwrap.cli import flags
from calwrap.cli.output import print_json, print_pairs


@click.command("cache")
@click.option(
    "--prune",
    "keep",
    type=click.FloatRange(0),
    is_flag=False,
    flag_value=0,
    metavar="[GB]",
    help="Remove the entries used longest ago, down to this size. [default: 0]",
)
@flags.as_json
def command(keep: float | None, as_json: bool) -> None:
    """Show or prune the cache of backbone scores.

    CALWRAP_CACHE sets its folder, and CALWRAP_CACHE_GB its size limit.
    """
    from calwrap.scoring.pruning import prune, usage

    removed = 0 if keep is None else prune(keep)
    found = usage()
    if as_json:
        print_json({**found, "removed": removed})
    else:
        size = f"{found['bytes'] / 1e9:.2f} GB of at most {found['limit_gb']:g}"
        print_pairs(
            [("Folder", found["path"]), ("Entries", found["entries"]), ("Size", size), ("Removed", removed)][
                : 3 + (keep is not None)
            ]
        )
