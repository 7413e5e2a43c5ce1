"""What a workload needs of a host. It is the `[host]` section of a profile."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field

from fleetwarden.domain.model.market import OfferFilter
from fleetwarden.domain.model.policy import Amount, Count, Duration, Section


def _folder(path: str) -> str:
    if path and not re.fullmatch(r"(/[\w.-]+)+/?", path):
        raise ValueError('expected the whole path of a folder, without spaces, such as "/root/.cache"')
    return path.removesuffix("/")


class HostRequirements(Section):
    disk_gb: Count = Field(40, ge=8)
    ram_gb: Amount = 0
    gpu_ram_gb: Amount = 0
    num_gpus: Count = Field(1, ge=1)
    cpu_cores: Amount = 0
    cuda: Amount = 0
    compute_cap: Count = 0  # 860 is 8.6
    download_mbps: Amount = 0
    reliability: Amount = Field(0, le=1)
    contract: Duration = 0  # the least time that the host must still guarantee
    gpu_names: tuple[str, ...] = ()  # empty is any
    not_countries: tuple[str, ...] = ()  # two-letter codes
    countries: tuple[str, ...] = ()  # empty is any
    open_ports: Count = 0  # that the host must be able to publish
    # The folder to keep where a stop erases the disk. Unset is paths.download, if there is a download.
    volume: Annotated[str, AfterValidator(_folder)] = ""

    @property
    def filter(self) -> OfferFilter:
        """Its GPUs and countries."""
        gpus = tuple(name.replace("_", " ").strip() for name in self.gpu_names)
        return OfferFilter(gpus or None, self.not_countries, self.countries or None)

    def narrowed(self, wanted: OfferFilter) -> "HostRequirements | None":
        """None if no GPU or no country is in both."""
        both = self.filter.narrowed(wanted)
        if () in (both.gpus, both.countries):
            return None
        return self.model_copy(
            update={
                "gpu_names": both.gpus or (),
                "countries": both.countries or (),
                "not_countries": both.not_countries,
                "download_mbps": max(self.download_mbps, wanted.min_download),
                "reliability": max(self.reliability, wanted.min_reliability),
            }
        )
