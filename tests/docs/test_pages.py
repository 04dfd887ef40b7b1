"""Every page against the product, with no server."""

import re

import pytest

from tests.docs.block_checks import check_block, check_configuration
from tests.docs.line_checks import check_link, check_span
from tests.docs.name_checks import check_names
from tests.docs.pages import EXAMPLES, PAGES, Page, page
from tests.docs.parser_checks import all_commands, flags_of, readings
from tests.support.tools import REPOSITORY


def problems_of(source):
    found = [f"#{one.anchor}: {bad}" for one in source.blocks for bad in check_block(one)]
    found += [f"`{one.text}`: {bad}" for one in source.spans for bad in check_span(source, one)]
    found += [bad for link in source.links for bad in check_link(source, link)]
    return found + check_names(source)


@pytest.mark.parametrize("name", PAGES)
def test_its_commands_files_names_and_links_are_right(name):
    assert problems_of(page(name)) == []


@pytest.mark.parametrize("name", [name for name in EXAMPLES if name.endswith(".yml")])
def test_an_example_is_valid_and_draws_no_warning(name):
    assert check_configuration((REPOSITORY / name).read_text()) == []


def test_the_readme_links_every_page():
    linked = {link.partition("#")[0] for link in page("README.md").links}

    assert {name for name in PAGES if name.startswith("docs/")} - linked == set()


def test_the_manual_has_every_command_and_flag():
    spans = [span.text for name in PAGES if name.startswith("docs/") for span in page(name).spans]
    flags = set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", " ".join(spans)))
    synopses = [x.removeprefix("skerry ") for x in spans if re.fullmatch(r"[^'\"\\]*", x)]
    shown = [words for synopsis in synopses for words in readings(synopsis)]

    missing = []
    for path, command in all_commands():
        if path and list(path) not in [words[: len(path)] for words in shown]:
            missing.append(" ".join(path))
        for option in command.params:
            if (names := flags_of(command) & {*option.opts}) and not names & flags:
                missing.append(" ".join([*path, option.opts[-1]]))
    assert missing == []


def fenced(language, text):
    return f"```{language}\n{text}\n```\n"


RUNS = "$ADDRESS/skerry.runs.v1.RunService"
MISTAKES = [
    (fenced("sh", "skerry pss"), "No such command"),
    (fenced("sh", "A=1 skerry fleet remove gpus  # it's gone"), "No such command"),
    (fenced("sh", "skerry ps \\\n  --everything | head"), "No such option"),
    (fenced("sh", 'echo "$(skerry token show)"'), "No such command"),
    (fenced("sh", "skerry logs > saved"), "Missing argument"),
    (fenced("sh", "skerry cost --by colour"), "choose from"),
    (fenced("sh", "skerry offers --gpu 2:8"), "2..8"),
    (fenced("sh", "skerry offers --max-price cheap"), "cheap"),
    (fenced("sh", "skerry apply -f examples/absent.yml"), "there is no examples/absent.yml"),
    (fenced("sh", "docker compose exec -T runs skerry bootstrap admin"), "No such command"),
    (fenced("sh", "docker compose run --rm runs restore --outside now"), "No such option"),
    (fenced("sh", "kubectl exec gateway -- skerry bootstrap admin"), "No such command"),
    (fenced("sh", "make everything"), "no target everything"),
    (fenced("sh", "terraform apply"), "nothing checks the program"),
    (fenced("sh", "echo 'open"), "matching"),
    (fenced("sh", "export SKERRY_ADRESS=here"), "no SKERRY_ADRESS"),
    (fenced("sh", f"curl {RUNS}/StartRun"), "the API has no"),
    (fenced("sh", f"""curl {RUNS}/GetRun -d '{{"nmae": "a"}}'"""), "nmae"),
    (fenced("sh", "grpcurl $ADDRESS describe skerry.runs.v1.Absent"), "the API has no"),
    (fenced("", "$ skerry doctor --deep\nok"), "No such option"),
    (fenced("console", "skerry ps"), "nothing checks a block"),
    (fenced("yaml", "type: task\ncomands: [work]"), "comands"),
    (fenced("yaml", "type: task\ncommands: [work]\nhome_dir: /root"), "home_dir"),
    (fenced("yaml", "retry: {max_attempts: many}"), "many"),
    (fenced("yaml", "log_limit: 256"), "has no unit"),
    (fenced("yaml", "backends: [{type: aws, zone: a}]"), "zone"),
    (fenced("yaml", "# values.yaml\npublicHots: here"), "publicHots"),
    (fenced("yaml", "scrape_configs: [{job: skerry}]"), "field job not found"),
    (fenced("dotenv", "PUBLIC_NAME=here"), "no Compose file reads"),
    (fenced("json", "{id: 1}"), "Expecting"),
    (fenced("python", "print 1"), "print"),
    ("`skerry wait RUN [--for running|over]`", "over"),
    ("`skerry logs RUN --tail | head`", "No such option"),
    ("Run `fleet delete NAME --now`.", "No such option"),
    ("| Command |\n|---|\n| `halt` |", "No such command"),
    ("Add `--harder`.", "no command has --harder"),
    ("`make everything`", "no target everything"),
    ("`tests/absent.py`", "there is no tests/absent.py"),
    ("A Run's `cost_in_dollars`", "no cost_in_dollars"),
    ("`RunService/HaltRun`", "no HaltRun"),
    ("`skerry.runs.v1.JobService`", "the API has no"),
    ("| Method |\n|---|\n| `get_run(id)` |", "the method is get_run(name)"),
    ("[a](absent.md)", "there is no absent.md"),
    ("[a](cli.md#absent)", "no heading"),
    ("# One\n[a](#one) [b](#two)", "anchor #two"),
]


@pytest.mark.parametrize(("text", "words"), MISTAKES, ids=[words for _, words in MISTAKES])
def test_a_mistake_is_found(text, words):
    assert words in "\n".join(problems_of(Page("docs/python.md", text)))
