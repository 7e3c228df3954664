"""Writing LLVM's code as one would write C, and turning it into machine code.

Python's operators on a `Word` write instructions, and `with` blocks write loops and branches. So
this does not add ten numbers, but writes a loop that will:

    total = code.words(0)
    with code.for_loop(0, 10) as index:
        total[0] += address[index]
"""

import contextlib
import dataclasses
import functools
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from llvmlite import binding, ir

I1, I8, I32, I64 = map(ir.IntType, (1, 8, 32, 64))


def _operator(instruction: str, *options: str) -> Callable[["Word", Any], "Word"]:
    """Makes a method of `Word` that writes a binary instruction, named as in llvmlite's builder.

    `options` go to the builder before the two operands, as "<" does for "icmp_signed".
    """

    def apply(self: "Word", other: Any) -> "Word":
        """Writes the instruction for this word and another, or a Python integer."""
        build = getattr(self.code, instruction)
        return Word(self.code, build(*options, self.value, self.code.word(other).value))

    return apply


class Word:
    """A 64-bit integer or an address, whose operators write instructions."""

    def __init__(self, code: "Code", value: ir.Value) -> None:
        """Wraps a value of the function that `code` writes."""
        self.code = code
        self.value = value

    __add__ = _operator("add")
    __sub__ = _operator("sub")
    __mul__ = _operator("mul")
    __floordiv__ = _operator("sdiv")
    __mod__ = _operator("srem")
    __and__ = _operator("and_")
    __xor__ = _operator("xor")
    # A comparison gives a word of one bit, for `choose` or for a branch.
    __lt__ = _operator("icmp_signed", "<")
    __ge__ = _operator("icmp_signed", ">=")
    equals = _operator("icmp_signed", "==")

    def __getitem__(self, index: Any) -> "Word":
        """Reads a word of the array of words at this address."""
        return (self + self.code.word(index) * 8).read(I64)

    def __setitem__(self, index: Any, value: Any) -> None:
        """Writes a word of the array of words at this address."""
        (self + self.code.word(index) * 8).write(value, I64)

    def pointer(self, kind: ir.Type) -> ir.Value:
        """Returns this address as a pointer to `kind`."""
        return self.code.inttoptr(self.value, kind.as_pointer())

    def read(self, kind: ir.IntType) -> "Word":
        """Reads a signed integer of type `kind` at this address."""
        return Word(self.code, self.code.sext(self.code.load(self.pointer(kind), align=1), I64))

    def write(self, value: Any, kind: ir.IntType) -> None:
        """Writes `value` at this address, as an integer of type `kind`."""
        narrow = self.code.trunc(self.code.word(value).value, kind)
        self.code.store(narrow, self.pointer(kind), align=1)

    def prefetch(self) -> None:
        """Fetches this address into the L2 cache. It reads nothing, so any address will do."""
        kinds = ir.FunctionType(ir.VoidType(), [I8.as_pointer(), I32, I32, I32])
        prefetch = self.code.declare("llvm.prefetch.p0i8", kinds)
        self.code.call(prefetch, [self.pointer(I8), I32(0), I32(2), I32(1)])

    def add_atomically(self, amount: int) -> "Word":
        """Adds to the word at this address, and returns what that held before."""
        before = self.code.atomic_rmw("add", self.pointer(I64), I64(amount), "seq_cst")
        return Word(self.code, before)

    def is_nonzero(self) -> "Word":
        """Tells whether this word differs from 0."""
        return Word(self.code, self.code.icmp_signed("!=", self.value, I64(0)))

    def choose(self, if_true: Any, if_false: Any) -> "Word":
        """Selects one of two words by this condition, without a branch."""
        options = (self.code.word(x).value for x in (if_true, if_false))
        return Word(self.code, self.code.select(self.value, *options))

    def at_most(self, limit: Any) -> "Word":
        """Returns the smaller of this word and `limit`."""
        return (self < limit).choose(self, limit)

    def clamp(self, limit: Any) -> "Word":
        """Clips this word to between 0 and `limit`."""
        return (self < 0).choose(0, self.at_most(limit))

    def __call__(self, *arguments: Any) -> "Word":
        """Calls the function at this address."""
        words = [self.code.word(x).value for x in arguments]
        return Word(self.code, self.code.call(self.pointer(_signature(len(words))), words))


class VectorConstant(ir.Value):
    """A constant vector. It stands in for llvmlite's, which makes an object for each lane."""

    def __init__(self, kind: ir.Type, values: Sequence[Any]) -> None:
        """Takes the type of a lane, and the lanes' values, of which None leaves one open."""
        self.type = ir.VectorType(kind, len(values))
        type_name = str(kind)
        self._text = ", ".join(f"{type_name} {_spell_number(x)}" for x in values)

    def get_reference(self) -> str:
        """Returns the text by which llvmlite writes this vector as an operand."""
        return f"<{self._text}>"


def _spell_number(number: Any) -> str:
    """Returns LLVM's text for a number, or for None that of an undefined value.

    A float is written as the 64 bits of a double in hexadecimal, and an int or a bool in decimal.
    """
    if number is None:
        return "undef"
    if isinstance(number, float):  # the bits of a double, which lose nothing
        return "0x" + struct.pack(">d", number).hex()
    return str(int(number))


class _Shuffle(ir.Instruction):
    """A `shufflevector` instruction that, unlike llvmlite's, takes a `VectorConstant` as mask."""

    def descr(self, text: list[str]) -> None:
        """Appends the instruction's text, as llvmlite asks of each instruction."""
        operands = ", ".join(f"{x.type} {x.get_reference()}" for x in self.operands)
        text.append(f"shufflevector {operands}")


@dataclasses.dataclass
class LoopVariable:
    """The word that a `while_loop` carries. The loop's body sets `value` for the next turn."""

    value: Word


class Code(ir.IRBuilder):
    """The body of a function from some words to a word."""

    def __init__(self, module: ir.Module, name: str, count: int) -> None:
        """Starts a function of `count` words in `module`."""
        function = ir.Function(module, _signature(count), name)
        super().__init__(function.append_basic_block())
        self.arguments = [Word(self, x) for x in function.args]

    def word(self, value: Any) -> Word:
        """Returns a Python integer as a constant word, and a word as it is."""
        return value if isinstance(value, Word) else Word(self, I64(int(value)))

    def address(self, name: str, count: int) -> Word:
        """Returns the address of a function of `count` words, here or in a loaded module."""
        function = self.declare(name, _signature(count))
        return Word(self, self.ptrtoint(function, I64))

    def declare(self, name: str, signature: ir.FunctionType) -> ir.Function:
        """Returns the module's function of this name, and declares it if there is none."""
        return self.module.globals.get(name) or ir.Function(self.module, signature, name)

    def variable(self, kind: ir.Type) -> ir.Value:
        """Makes a variable, which LLVM keeps in a register where it can."""
        here = self.block
        # LLVM does that only for those that are made in the function's first block.
        self.position_at_start(self.function.entry_basic_block)
        place = self.alloca(kind)
        self.position_at_end(here)
        return place

    def words(self, *values: Any) -> Word:
        """Puts these words on the stack, as a C struct, and returns their address."""
        address = Word(self, self.ptrtoint(self.variable(ir.ArrayType(I64, len(values))), I64))
        for index, value in enumerate(values):
            address[index] = value
        return address

    def shuffle(self, first: ir.Value, second: ir.Value, lanes: Sequence[int | None]) -> ir.Value:
        """Picks these lanes of `first` followed by `second`, where None leaves one open."""
        mask = VectorConstant(I32, lanes)
        kind = ir.VectorType(first.type.element, len(lanes))
        shuffled = _Shuffle(self.block, kind, "shufflevector", [first, second, mask])
        self._insert(shuffled)
        return shuffled

    def when(self, condition: Word) -> contextlib.AbstractContextManager:
        """Writes an `if` around the body of the `with`."""
        return self.if_then(condition.value)

    def return_(self, result: Any = 0) -> None:
        """Writes a return from the function."""
        self.ret(self.word(result).value)

    @contextlib.contextmanager
    def while_loop(self, first: Any, condition: Callable[[Word], Word]) -> Iterator[LoopVariable]:
        """Writes a loop that carries one word, from `first` for as long as `condition` holds of it.

        After the loop, the variable holds the word for which the condition failed.
        """
        before = self.block
        head = self.append_basic_block()
        body = self.append_basic_block()
        after = self.append_basic_block()
        self.branch(head)

        self.position_at_end(head)
        current = self.phi(I64)
        current.add_incoming(self.word(first).value, before)
        self.cbranch(condition(Word(self, current)).value, body, after)

        self.position_at_end(body)
        variable = LoopVariable(Word(self, current))
        yield variable
        current.add_incoming(variable.value.value, self.block)
        self.branch(head)

        self.position_at_end(after)
        variable.value = Word(self, current)

    @contextlib.contextmanager
    def for_loop(self, start: Any, stop: Any) -> Iterator[Word]:
        """Writes a loop over `range(start, stop)`, and yields its index."""
        with self.while_loop(start, lambda index: index < stop) as index:
            yield index.value
            index.value += 1


def _signature(count: int) -> ir.FunctionType:
    """Returns the type of a function from `count` words to a word."""
    return ir.FunctionType(I64, [I64] * count)


@functools.cache
def cpu_features() -> dict[str, bool]:
    """Tells for each feature, such as "avx2", whether this processor has it."""
    return dict(binding.get_host_cpu_features())


def describe_processor() -> str:
    """Returns a text that is the same for processors for which LLVM writes the same code."""
    features = sorted(cpu_features().items())
    return f"{binding.get_process_triple()} {binding.get_host_cpu_name()} {features}"


def count_lanes() -> int:
    """Returns how many entries a kernel's vectors have on this processor."""
    return 16 if cpu_features().get("avx512f") else 8


@functools.cache
def _compiler() -> tuple[Any, Any]:
    """Starts LLVM, and returns its target for this processor and the engine that loads code."""
    with contextlib.suppress(RuntimeError):  # newer releases need no such call, and refuse it
        binding.initialize()
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    flags = ",".join(f"{'+' if has else '-'}{name}" for name, has in cpu_features().items())
    target = binding.Target.from_triple(binding.get_process_triple())
    machine = target.create_target_machine(binding.get_host_cpu_name(), flags, opt=1, jit=True)
    return machine, binding.create_mcjit_compiler(binding.parse_assembly(""), machine)


def _promote_to_registers(module: Any, machine: Any) -> None:
    """Runs the one optimisation that our code needs. LLVM's usual ones abort on short vectors."""
    if hasattr(binding, "create_module_pass_manager"):  # llvmlite 0.44, as on Colab
        passes = binding.create_module_pass_manager()
        passes.add_sroa_pass()
        passes.run(module)
    else:
        passes = binding.create_new_module_pass_manager()
        builder = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options())
        passes.add_sroa_pass()
        passes.run(module, builder)


def compile_module(source: ir.Module) -> bytes:
    """Compiles a module for this processor, and returns its machine code as an object file."""
    machine, _ = _compiler()
    module = binding.parse_assembly(str(source))
    module.triple = machine.triple
    module.data_layout = str(machine.target_data)
    _promote_to_registers(module, machine)
    return machine.emit_object(module)


def load(machine_code: bytes, name: str) -> int:
    """Loads what `compile_module` gave, and returns the address of its function `name`."""
    _, engine = _compiler()
    engine.add_object_file(binding.ObjectFileRef.from_data(machine_code))
    engine.finalize_object()
    return engine.get_function_address(name)
