"""The kinds of argument and option that several commands take."""

import click

# The API's counts are int32.
INDEX = click.IntRange(0, 2**31 - 1)
COUNT = click.IntRange(1, 2**31 - 1)

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
yes_option = click.option("-y", "--yes", is_flag=True, help="Do not ask.")


class Name(click.ParamType[str]):
    """A name or an ID. Whether it exists is for the server to say."""

    name = "name"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> str:
        if not value:
            self.fail("it is empty.", param, ctx)
        if len(value) > 255:
            self.fail("it is too long for a name.", param, ctx)
        try:
            value.encode()
        except UnicodeEncodeError:
            self.fail(f"'{value}' is not UTF-8.", param, ctx)
        return value


NAME = Name()
