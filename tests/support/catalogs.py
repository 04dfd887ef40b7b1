"""Made-up price catalogs in gpuhunt's format."""

import csv
import io
import itertools
import random

COLUMNS = [
    *("instance_name", "location", "price", "cpu", "memory", "gpu_count", "gpu_name"),
    *("gpu_memory", "spot", "disk_size", "gpu_vendor", "flags", "cpu_arch", "provider_data"),
]
# Each model's memory and its price for an hour.
GPUS = {
    "T4": (16, 0.35),
    "V100": (16, 2.4),
    "L4": (24, 0.6),
    "A10G": (24, 0.8),
    "L40S": (48, 1.6),
    "A100": (80, 3.2),
    "H100": (80, 6.5),
    "H200": (141, 8.0),
    "MI300X": (192, 5.5),
}
REGIONS = [
    f"{area}-{side}-{number}"
    for number in (1, 2)
    for area in ("us", "eu", "ap", "sa", "ca")
    for side in ("east", "west", "north", "south")
]
# These are priced by zone, as GCP's are.
ZONES = [f"{''.join(region.rsplit('-', 1))}-{zone}" for region in REGIONS for zone in "abc"]


def row(instance_name, location, price, cpu=8, memory=32, gpu="", spot=False, **columns):
    """`gpu` is the model, the GB of each and the count, as in `H100:80:8`."""
    name, gpu_memory, count = gpu.split(":") if gpu else ("", "", 0)
    vendor = "amd" if name.startswith("MI") else "nvidia" if name else ""
    cells = [instance_name, location, price, cpu, memory, count, name, gpu_memory, spot]
    return dict(zip(COLUMNS, [*cells, "", vendor, "", "x86", "{}"], strict=True)) | columns


def catalog_csv(rows, columns=COLUMNS, delimiter=","):
    text = io.StringIO()
    writer = csv.DictWriter(
        text, columns, delimiter=delimiter, lineterminator="\n", extrasaction="ignore"
    )
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode()


def small_rows():
    return [
        row("cpu.small", "us-east-1", "0.10", 2, 8),
        row("cpu.small", "eu-west-1", "0.12", 2, 8),
        row("cpu.small", "us-east-1", "0.03", 2, 8, spot=True),
        row("cpu.large", "us-east-1", "0.80", 16, 64),
        row("t4.1", "us-east-1", "0.50", 4, 16, "T4:16:1"),
        row("t4.1", "eu-west-1", "0.55", 4, 16, "T4:16:1"),
        row("t4.1", "us-east-1", "0.20", 4, 16, "T4:16:1", spot=True),
        row("a100.1", "us-east-1", "1.80", 12, 120, "A100:80:1"),
        row("h100.1", "us-east-1", "4.20", 24, 240, "H100:80:1"),
        row("h100.8", "us-east-1", "31.92", 192, 1920, "H100:80:8"),
        row("h100.8", "eu-west-1", "35.00", 192, 1920, "H100:80:8"),
    ]


def small_catalog():
    return catalog_csv(small_rows())


def large_catalog(rows=86_000, seed=0):
    """Like the big clouds': thousands of types, each in dozens of places and both markets."""
    return catalog_csv(itertools.islice(_endless_rows(random.Random(seed)), rows))


def _endless_rows(chance):
    models = itertools.cycle(itertools.product((1, 8, 2, 4), GPUS))
    for number in itertools.count():
        cpu, gpu, arch, price = chance.choice((1, 2, 4, 8, 16, 32, 48, 64, 96, 192)), "", "x86", 0
        if number % 6 == 0:
            count, model = next(models)
            cpu, gpu = count * chance.choice((4, 8, 12, 24)), f"{model}:{GPUS[model][0]}:{count}"
            price = count * GPUS[model][1]
        elif chance.random() < 0.2:
            arch = "arm"
        memory = cpu * chance.choice((4, 8, 10) if gpu else (1, 2, 3.75, 4, 8, 16))
        price += cpu * 0.03 + memory * 0.004
        for location in chance.sample(chance.choice((REGIONS, ZONES)), chance.randint(5, 35)):
            for spot, factor in ((False, chance.uniform(1, 1.4)), (True, chance.uniform(0.2, 0.6))):
                name, usd = f"m{number}.{cpu}x", f"{price * factor:.6f}"
                yield row(name, location, usd, cpu, memory, gpu, spot, cpu_arch=arch)
