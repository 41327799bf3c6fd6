"""Networks kept warm between jobs, within a bound on their memory."""

import threading
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

from polystain_models.manifest import Part
from polystain_models.networks.base import Network
from polystain_models.networks.integers import in_integers
from polystain_models.networks.winograd import with_fewer_products
from polystain_models.weights import load_part


class NetworkCache:
    def __init__(self, limit_bytes: int) -> None:
        self._limit_bytes = limit_bytes
        self._networks: OrderedDict[tuple[str, torch.device, torch.dtype], Network] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, folder: Path, part: Part, device: torch.device, dtype: torch.dtype) -> Network:
        key = f"{part.sha256} {part.network} {part.settings}", device, dtype
        with self._lock:
            if key not in self._networks:
                with ThreadPoolExecutor(1) as pool:  # OpenMP in the caller's thread would hang after a fork
                    self._networks[key] = pool.submit(_load, folder, part, device, dtype).result()
            self._networks.move_to_end(key)
            found = self._networks[key]
            while sum(map(_bytes, self._networks.values())) > self._limit_bytes:
                self._networks.popitem(last=False)
            return found


def _load(folder: Path, part: Part, device: torch.device, dtype: torch.dtype) -> Network:
    network = load_part(folder, part).requires_grad_(False)
    if dtype == torch.uint8:
        return in_integers(network)
    if device.type == "cpu" and dtype == torch.float32:
        network = with_fewer_products(network)
    return network.to(device, dtype, memory_format=torch.channels_last)  # type: ignore[call-overload,no-any-return]


def _bytes(network: Network) -> int:
    return sum(weight.nbytes for weight in network.parameters())


WARM = NetworkCache(limit_bytes=2 * 2**30)
