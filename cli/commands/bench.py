import time

from ..flags import ConfigFlags, Json
from ..output import show


def bench(config: ConfigFlags, as_json: Json = False) -> None:
    from ...acquisition import VirtualBench

    loaded = config.load()
    # With the campaign's seed, a bench that is started again would repeat its masks and noise.
    unseeded = loaded.campaign.model_copy(update={"seed": None})
    with VirtualBench(loaded.model_copy(update={"campaign": unseeded})) as served:
        text = (
            "A modelled bench is listening; Ctrl-C stops it. To use it, put this in a config "
            "that has no [virtual] section:\n\n"
            f'scope.address = "{served.scope_address}"\n'
            f'target.address = "{served.target_address}"'
        )
        addresses = {"scope": served.scope_address, "target": served.target_address}
        show(text, addresses, (), as_json=as_json)
        while True:
            time.sleep(1)
