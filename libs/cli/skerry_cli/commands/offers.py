"""`offers`: what the backends' catalogs have for rent, whatever the fleets."""

import sys
from datetime import UTC, datetime

import click

import skerry_spec
from skerry.common.v1.policies_pb2 import SPOT_POLICY_ON_DEMAND, SPOT_POLICY_SPOT
from skerry.common.v1.resources_pb2 import Resources
from skerry.money import format_usd, parse_usd
from skerry.offers.v1.offers_pb2 import (
    REJECTION_REASON_NO_BACKEND,
    Constraints,
    ListOffersResponse,
    OfferGrouping,
)
from skerry_cli import output
from skerry_cli.arguments import COUNT, NAMES, json_option
from skerry_cli.output import Screen
from skerry_cli.planning import warn_of_catalogs
from skerry_cli.session import connect
from skerry_cli.text import printable
from skerry_cli.views.offers import bad_rows, catalog_ages, groups_table, offers_table
from skerry_cli.views.values import counted
from skerry_spec import SpecError

NO_BACKEND = """\
The server has no backend, so there are no offers. To see prices, which needs no cloud account,
put this in config.yml in the server's home, then run `skerry down` and `skerry up --detach`:

backends:
  - {name: aws, type: catalog, catalog: aws}
  - {name: gcp, type: catalog, catalog: gcp}"""


@click.command()
@click.option("--gpu", metavar="SPEC", help="Such as H100, H100:8, 24GB.. or 0.")
@click.option("--cpu", metavar="SPEC", help="Such as 8, 8.. or arm:2..8.")
@click.option("--memory", metavar="SIZE", help="Such as 64GB or 64GB...")
@click.option("--spot", is_flag=True, help="Only spot machines.")
@click.option("--on-demand", is_flag=True, help="Only on-demand machines.")
@click.option("--max-price", metavar="P", help="The most for a machine, in USD an hour.")
@click.option("--backend", metavar="B", type=NAMES, multiple=True, help="Only this backend.")
@click.option("--region", metavar="R", type=NAMES, multiple=True, help="Only this region.")
@click.option(
    "--by",
    "--group-by",
    "group_by",
    type=click.Choice(["gpu", "backend", "region"], case_sensitive=False),
    multiple=True,
    help="Show a row for each of these.",
)
@click.option("--limit", metavar="N", type=COUNT, default=50, help="Show N rows (default 50).")
@json_option
def offers(
    gpu: str | None,
    cpu: str | None,
    memory: str | None,
    spot: bool,
    on_demand: bool,
    max_price: str | None,
    backend: tuple[list[str], ...],
    region: tuple[list[str], ...],
    group_by: tuple[str, ...],
    limit: int,
    as_json: bool,
) -> None:
    """List machines for rent, cheapest first.

    Ignores fleets, and needs no cloud account. --backend, --region and --by can be repeated.
    """
    if spot and on_demand:
        raise click.UsageError("Give --spot or --on-demand, or neither to see both.")
    constraints = Constraints(
        resources=_resources(gpu, cpu, memory),
        backends=[name for names in backend for name in names],
        regions=[name for names in region for name in names],
        max_price_usd=_price(max_price),
    )
    if spot or on_demand:
        constraints.spot_policy = SPOT_POLICY_SPOT if spot else SPOT_POLICY_ON_DEMAND
    keys = list(dict.fromkeys(key.upper() for key in group_by))
    groupings = [OfferGrouping.Value(f"OFFER_GROUPING_{key}") for key in keys]
    with connect() as client:
        found = client.list_offers(constraints, limit, groupings)
    if as_json:
        output.show_json(found)
    elif found.groups:
        output.show(groups_table(" ".join(keys), found.groups, Screen.of(sys.stdout)))
    elif found.offers:
        output.show(offers_table(found.offers, Screen.of(sys.stdout)))
    _remark(found)


def _resources(gpu: str | None, cpu: str | None, memory: str | None) -> Resources:
    try:
        return skerry_spec.parse_resources(gpu=gpu, cpu=cpu, memory=memory)
    except SpecError as error:
        lines = [f"--{one.field}: {one.message}" for one in error.problems]
        raise output.BadInput("\n".join(lines)) from None


def _price(text: str | None) -> str:
    try:
        return "" if text is None else format_usd(parse_usd(text))
    except ValueError as error:
        raise output.BadInput(f"--max-price: {error}") from None


def _remark(found: ListOffersResponse) -> None:
    if found.miss.reason == REJECTION_REASON_NO_BACKEND:
        output.tell(NO_BACKEND.split("\n"))
        return
    shown = len(found.offers) + sum(group.offer_count for group in found.groups)
    if not shown:
        output.note(f"No offers: {found.miss.message}" if found.miss.message else "No offers.")
    elif shown < found.total_offers:
        total = counted(found.total_offers, "offer")
        output.note(f"This covers {shown:,} of {total}. Raise --limit for more.")
    if ages := catalog_ages(found.catalogs, datetime.now(UTC)):
        output.note(ages)
    warn_of_catalogs(found.catalogs)
    for catalog in found.catalogs:
        if catalog.bad_row_count:
            output.warn("\n".join(map(printable, bad_rows(catalog))))
