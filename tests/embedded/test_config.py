import pytest

from skerry_embedded.config import Config, read_config
from skerry_embedded.errors import ConfigError


@pytest.fixture
def path(tmp_path):
    return tmp_path / "config.yml"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", Config()),
        ("# Nothing yet.\n", Config()),
        ("local_fleet:\n", Config()),
        ("local_fleet: on", Config()),
        ("local_fleet: {}", Config()),
        ("local_fleet: off", Config(local_fleet_price=None)),
        ("local_fleet: False", Config(local_fleet_price=None)),
        ("local_fleet: {price: 1.20}", Config(local_fleet_price="1.20")),
        ("local_fleet:\n  price:\u00a0$3", Config(local_fleet_price="3.00")),
        ("local_fleet: {price: 123456789.123456789}", Config("123456789.123456789")),
        ("log_limit: 1MB", Config(log_limit_bytes=1 << 20)),
        ("log_limit: 1.5 gb", Config(log_limit_bytes=3 << 29)),
    ],
)
def test_settings_are_read_exactly(path, text, expected):
    path.write_text(text, encoding="utf-8")
    assert read_config(path) == expected


def test_no_file_means_the_defaults(path):
    assert read_config(path) == Config(local_fleet_price="0.00", log_limit_bytes=None)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_is_read(path, encoding):
    path.write_bytes("local_fleet:\r\n  price: 2.50\r\n".encode(encoding))
    assert read_config(path).local_fleet_price == "2.50"


@pytest.mark.parametrize(
    ("text", "line", "complaint"),
    [
        ("\nlocal-fleet: off", 2, "did you mean `local_fleet`?"),
        ("colour: blue", 1, "unknown key; use `local_fleet` or `log_limit`"),
        ("local_fleet:\n  prise: 1", 2, "did you mean `price`?"),
        ("local_fleet:\n  price: 1,20", 2, "write it like 1.20"),
        ("local_fleet: {price: 1,20}", 1, "unknown key"),
        ("local_fleet: {price: -1}", 1, "out of range"),
        ("local_fleet: {price: [1]}", 1, "write a single value"),
        ("local_fleet: 1.20", 1, "{price: 1.20}"),
        ("log_limit: 256", 1, "has no unit"),
        ("log_limit: 10KB", 1, "from 1MB"),
        ("log_limit: ''", 1, "is not a size"),
        ("log_limit: 1MB\nlog_limit: 2MB", 2, "repeated"),
        ("log_limit: 1MB\n---\nlocal_fleet: off", 3, "second document"),
        ("- local_fleet", 1, "not a mapping"),
        ("local_fleet:\n\tprice: 1", 2, "tab"),
    ],
)
def test_a_mistake_is_located_and_explained(path, text, line, complaint):
    path.write_text(text)
    with pytest.raises(ConfigError) as refusal:
        read_config(path)
    assert f"config.yml:{line}: " in str(refusal.value)
    assert complaint in str(refusal.value)


def test_a_file_named_config_yaml_is_not_silently_ignored(path):
    path.with_suffix(".yaml").write_text("local_fleet: off")
    with pytest.raises(ConfigError, match=r"rename it to config\.yml"):
        read_config(path)
