"""The GPU architectures that we compile for."""

from dataclasses import dataclass, replace

from tilewright.core.errors import Error

MAX_PROGRAMS = 2**31 - 1
"""In one launch."""

WARPS = (1, 2, 4, 8, 16, 32)
"""How many may run one program."""

GROUP_WARPS, GROUP_ROWS = 4, 64
"""The warps that issue one `wgmma`, and its rows."""

GROUP_COLUMNS = 256
"""The most columns of a dot's result that a group can hold."""

CONSUMER_WARPS = (4, 8, 12, 16)
"""How many may work beside a producer warp."""

PARTITION_REGISTERS = {1: (256, 256), 2: (240, 24), 3: (160, 32), 4: (112, 32)}
"""Of a consumer's thread and of the producer's, by the number of consumers."""
BASE_REGISTERS = 24
"""Of a consumer's, those for addresses, counts and the temporaries of elementwise ops."""

DEFAULT_WARPS, DEFAULT_STAGES = 4, 3

WARP_SIZE = 32
PREFETCHED_WORDS = 64
"""The most registers of a thread that hold loads for the next iteration of a loop with no dot."""
VECTOR_BYTES = 16
"""The widest access, and the alignment that TMA needs."""

MAX_TMA_RANK = 5
MAX_TMA_STEP = 8
"""Between the elements of a box along an outer axis."""

MIN_BUFFER_BYTES = 128
"""TMA writes to shared memory at multiples of this."""

MAX_STAGED_ROW = 1024
"""In bytes. A result with longer rows would take the shared memory that the loads need."""

CUT_SIZE = 2**30
"""What TMA is told of an axis whose end each copy gives."""


@dataclass(frozen=True)
class Hardware:
    """What the cost model knows of a GPU."""

    # What one multiprocessor holds, and the most registers of a thread.
    registers: int
    threads: int
    programs: int
    thread_registers: int

    # In cycles.
    launch: int
    next_launch: int
    """Of a launch that follows another."""
    program_start: int
    iteration: int
    load_latency: int
    """While the GPU is busy."""
    reduction_latency: int

    # For each cycle and multiprocessor.
    dram_bytes: float
    l2_bytes: float
    lone_l2_bytes: float
    """While other multiprocessors are idle."""
    store_bytes: float
    shared_bytes: float
    alus: int
    tensor_flops: int

    cache: int
    """How many bytes may be read before L2 loses the first of them."""


H100 = Hardware(
    registers=2**16,
    threads=2048,
    programs=32,
    thread_registers=255,
    launch=5000,
    next_launch=4000,
    program_start=130,
    iteration=80,
    load_latency=1050,
    reduction_latency=150,
    dram_bytes=12.5,
    l2_bytes=52,
    lone_l2_bytes=76,
    store_bytes=24,
    shared_bytes=128,
    alus=128,
    tensor_flops=4096,
    cache=24 * 2**20,
)
"""No other has been measured. They have its latencies, and the rest from their data sheets."""


def _card(threads: int, programs: int, alus: int, flops: int, dram: float, l2: int) -> Hardware:
    """`l2` is in MiB. As on an H100, about half of it keeps what one multiprocessor has read."""
    limits = replace(H100, threads=threads, programs=programs, cache=l2 * 2**19)
    return replace(limits, alus=alus, tensor_flops=flops, dram_bytes=dram)


@dataclass(frozen=True)
class Target:
    capability: int
    shared_memory: int
    """The most bytes that one program may use."""
    multiprocessors: int
    """Of a typical GPU. It guides choices; a launch asks the device."""
    hardware: Hardware = H100

    @property
    def name(self) -> str:
        return f"sm_{self.capability}"

    @property
    def has_tensor_cores(self) -> bool:
        """That Triton uses. It has given up Turing's."""
        return self.capability >= 80

    @property
    def has_group_dots(self) -> bool:
        """Whether warps share a dot that reads shared memory: `wgmma`, or `tcgen05.mma`."""
        return 90 <= self.capability < 120

    @property
    def has_tma(self) -> bool:
        return self.capability >= 90

    @property
    def has_warp_specialization(self) -> bool:
        """Ours is built on `wgmma`, which later GPUs lack."""
        return self.capability == 90

    @property
    def is_portable(self) -> bool:
        """Whether later GPUs can run its PTX. From sm_90 on, Triton's is for one architecture."""
        return self.capability < 90


_KIB = 1024
TARGETS = {
    target.name: target
    for target in (
        Target(75, 64 * _KIB, 40, _card(1024, 16, 64, 1024, 5.0, 4)),  # T4
        Target(80, 163 * _KIB, 108, _card(2048, 32, 64, 2048, 12.0, 40)),  # A100
        Target(86, 99 * _KIB, 84, _card(1536, 16, 128, 1024, 4.8, 6)),  # A40
        Target(87, 163 * _KIB, 16, _card(1536, 16, 128, 2048, 9.8, 4)),  # Jetson AGX Orin
        Target(89, 99 * _KIB, 128, _card(1536, 24, 128, 512, 3.1, 72)),  # RTX 4090
        Target(90, 227 * _KIB, 132),
        Target(100, 227 * _KIB, 148, _card(2048, 32, 128, 8192, 27.0, 126)),  # B200
        Target(103, 227 * _KIB, 148, _card(2048, 32, 128, 8192, 27.0, 126)),  # B300
        Target(110, 227 * _KIB, 20, _card(1536, 24, 128, 8192, 8.7, 32)),  # Jetson AGX Thor
        Target(120, 99 * _KIB, 170, _card(1536, 24, 128, 512, 4.4, 96)),  # RTX 5090
        Target(121, 99 * _KIB, 48, _card(1536, 24, 128, 1024, 2.4, 24)),  # DGX Spark
    )
}
DEFAULT_TARGET = "sm_90"


def as_target(name: object) -> Target:
    if not isinstance(name, str) or name not in TARGETS:
        raise Error(f"unknown target {name!r}", remedy=f"use one of {', '.join(TARGETS)}")
    return TARGETS[name]


def nearest_target(capability: int, shared_memory: int) -> Target:
    """For a GPU that has no target of its own: the latest whose PTX its driver can compile."""
    earlier = [t for t in TARGETS.values() if t.is_portable and t.capability <= capability]
    if not earlier:
        message = f"this GPU is an sm_{capability}, and the oldest target is {next(iter(TARGETS))}"
        raise Error(message, remedy="use a newer one, or pass arrays that are on the CPU")
    return ([t for t in earlier if t.shared_memory <= shared_memory] or earlier[:1])[-1]
