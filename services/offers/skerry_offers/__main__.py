from pathlib import Path

from skerry_chassis.service import Service, run_service


async def assemble(service: Service) -> None:
    service.follow_policy()


if __name__ == "__main__":
    run_service("offers", "offers", Path(__file__).with_name("migrations"), assemble)
