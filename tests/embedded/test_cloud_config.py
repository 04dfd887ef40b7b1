import pytest

from skerry_chassis.clouds import AWS_REGIONS
from skerry_embedded.config import read_config
from skerry_embedded.errors import ConfigError


def backend(tmp_path, keys):
    (tmp_path / "config.yml").write_text(f"backends:\n  - {{{keys}}}\n")
    return read_config(tmp_path / "config.yml").backends[0]


@pytest.mark.parametrize(
    ("keys", "options"),
    [
        ("type: aws, image: ami-01, vpcs: [vpc-1a]", {"images": ["ami-01"], "vpcs": ["vpc-1a"]}),
        (
            "type: aws, public_ip: no, dead_man_after: off",
            {"public_ip": False, "dead_man_seconds": 0},
        ),
        (
            "type: gcp, dead_man_after: 2h, disk_price: 0",
            {"dead_man_seconds": 7200, "disk_nanos": 0},
        ),
        ("type: Lambda, ssh_sources: 203.0.113.7", {"ssh_sources": ["203.0.113.7/32"]}),
        ("type: lambda, api_key: ' 00123 '", {"api_key": "00123"}),
    ],
)
def test_options_are_read_exactly(tmp_path, keys, options):
    assert backend(tmp_path, keys).options == options


def test_aws_has_regions_to_list_and_a_key_file_is_found_from_the_home(tmp_path):
    assert backend(tmp_path, "type: aws").regions == AWS_REGIONS
    assert backend(tmp_path, "type: aws, regions: US-East-1").regions == ("us-east-1",)
    options = backend(tmp_path, "type: gcp, credentials_file: key.json").options
    assert options == {"credentials_file": str(tmp_path / "key.json")}


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ("type: lambdalabs", "write `type: lambda`"),
        ("type: aws, region: us-east-1", "did you mean `regions`?"),
        ("type: aws, regions: [us-east-1a]", "is not a region of AWS"),
        ("type: aws, access_key: hunter2", "secret_key: this is missing"),
        ("type: aws, profile: a, access_key: b, secret_key: hunter2", "keep one of them"),
        ("type: aws, vpcs: vpc-1, subnets: subnet-1", "keep one of them"),
        ("type: aws, subnets: []", "this list is empty"),
        ("type: aws, image: ubuntu", "like `ami-0abc1234`"),
        ("type: aws, dead_man_after: 30s", "use 10m or more, or `off`"),
        ("type: aws, disk_price: 80", "for one GB and month"),
        ("type: aws, public_ip: maybe", "neither `true` nor `false`"),
        ("type: aws, ssh_sources: ['10.0.0.1/8']", "not an IPv4 address or range"),
        ("type: aws, ssh_port: 70000", "from 1 to 65535"),
        ("type: gcp, project: ../other", "not a project's ID"),
        ("""type: gcp, credentials_file: '{"key": "hunter2"}'""", "save the key in a file"),
        ("type: gcp, endpoint: 'ftp://hunter2@host'", "this URL cannot be used"),
        ("type: lambda, api_key: 'hunter2 x'", "paste it on one line"),
        ("type: lambda, api_key: $LAMBDA_API_KEY", "remove it to use the environment's"),
        ("type: lambda, dead_man_after: 1h", "unknown key"),
    ],
)
def test_a_mistake_is_explained_and_no_secret_is_quoted(tmp_path, keys, complaint):
    with pytest.raises(ConfigError, match=r"config\.yml:2: ") as refusal:
        backend(tmp_path, keys)

    assert complaint in str(refusal.value)
    assert "hunter2" not in str(refusal.value)
