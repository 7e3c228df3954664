"""Writing LLVM's code as one would write C, and turning it into machine code."""

import contextlib
import functools
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from llvmlite import binding, ir

I1, I8, I32, I64 = map(ir.IntType, (1, 8, 32, 64))


def _operator(instruction: str, *options: str) -> Callable[["Word", Any], "Word"]:
    def apply(self: "Word", other: Any) -> "Word":
        build = getattr(self.code, instruction)
        return Word(self.code, build(*options, self.value, self.code.word(other).value))

    return apply


class Word:
    """A 64-bit integer or an address, whose operators write instructions."""

    def __init__(self, code: "Code", value: ir.Value) -> None:
        self.code, self.value = code, value

    __add__, __sub__, __mul__ = map(_operator, ("add", "sub", "mul"))
    __floordiv__, __mod__, __and__, __xor__ = map(_operator, ("sdiv", "srem", "and_", "xor"))
    __lt__, __ge__, equals = (_operator("icmp_signed", how) for how in ("<", ">=", "=="))

    def __getitem__(self, index: Any) -> "Word":
        return (self + self.code.word(index) * 8).read(I64)

    def __setitem__(self, index: Any, value: Any) -> None:
        (self + self.code.word(index) * 8).write(value, I64)

    def pointer(self, kind: ir.Type) -> ir.Value:
        return self.code.inttoptr(self.value, kind.as_pointer())

    def read(self, kind: ir.IntType) -> "Word":
        return Word(self.code, self.code.sext(self.code.load(self.pointer(kind), align=1), I64))

    def write(self, value: Any, kind: ir.IntType) -> None:
        narrow = self.code.trunc(self.code.word(value).value, kind)
        self.code.store(narrow, self.pointer(kind), align=1)

    def prefetch(self) -> None:
        """Asks for this line in the second cache. It reads nothing, so any address will do."""
        kinds = ir.FunctionType(ir.VoidType(), [I8.as_pointer(), I32, I32, I32])
        prefetch = self.code.declared("llvm.prefetch.p0i8", kinds)
        self.code.call(prefetch, [self.pointer(I8), I32(0), I32(2), I32(1)])

    def add_atomically(self, amount: int) -> "Word":
        """Gives the word that was at this address."""
        return Word(
            self.code, self.code.atomic_rmw("add", self.pointer(I64), I64(amount), "seq_cst")
        )

    def is_nonzero(self) -> "Word":
        return Word(self.code, self.code.icmp_signed("!=", self.value, I64(0)))

    def choose(self, if_true: Any, if_false: Any) -> "Word":
        options = (self.code.word(x).value for x in (if_true, if_false))
        return Word(self.code, self.code.select(self.value, *options))

    def at_most(self, limit: Any) -> "Word":
        return (self < limit).choose(self, limit)

    def clamp(self, limit: Any) -> "Word":
        """To between 0 and `limit`."""
        return (self < 0).choose(0, self.at_most(limit))

    def __call__(self, *arguments: Any) -> "Word":
        """Calls the function at this address."""
        words = [self.code.word(x).value for x in arguments]
        return Word(self.code, self.code.call(self.pointer(_signature(len(words))), words))


class Constant(ir.Value):
    """A vector, in which None leaves a lane open. llvmlite's own makes an object for each lane."""

    def __init__(self, kind: ir.Type, values: Sequence[Any]) -> None:
        def spelled(x: Any) -> str:
            if isinstance(x, float):
                return "0x" + struct.pack(">d", x).hex()
            return "undef" if x is None else str(int(x))

        self.type, name = ir.VectorType(kind, len(values)), str(kind)
        self._text = ", ".join(f"{name} {spelled(x)}" for x in values)

    def get_reference(self) -> str:
        return f"<{self._text}>"


class _Shuffle(ir.Instruction):
    def descr(self, text: list[str]) -> None:
        text.append(
            "shufflevector " + ", ".join(f"{x.type} {x.get_reference()}" for x in self.operands)
        )


class Code(ir.IRBuilder):
    """The body of a function from some words to a word."""

    def __init__(self, module: ir.Module, name: str, count: int) -> None:
        function = ir.Function(module, _signature(count), name)
        super().__init__(function.append_basic_block())
        self.arguments = [Word(self, x) for x in function.args]

    def word(self, value: Any) -> Word:
        return value if isinstance(value, Word) else Word(self, I64(int(value)))

    def address(self, name: str, count: int) -> Word:
        """Of a function of so many words, in this module or in one that is loaded."""
        function = self.declared(name, _signature(count))
        return Word(self, self.ptrtoint(function, I64))

    def declared(self, name: str, signature: ir.FunctionType) -> ir.Function:
        return self.module.globals.get(name) or ir.Function(self.module, signature, name)

    def variable(self, kind: ir.Type) -> ir.Value:
        """A place that LLVM keeps in a register where it can."""
        here = self.block
        self.position_at_start(self.function.entry_basic_block)
        place = self.alloca(kind)
        self.position_at_end(here)
        return place

    def words(self, *values: Any) -> Word:
        """The address of these words on the stack, as of a C struct."""
        address = Word(self, self.ptrtoint(self.variable(ir.ArrayType(I64, len(values))), I64))
        for index, value in enumerate(values):
            address[index] = value
        return address

    def shuffle(self, first: ir.Value, second: ir.Value, lanes: Sequence[int | None]) -> ir.Value:
        """These lanes of the two vectors, where None leaves one open."""
        mask = Constant(I32, lanes)
        kind = ir.VectorType(first.type.element, len(lanes))
        self._insert(shuffled := _Shuffle(self.block, kind, "shufflevector", [first, second, mask]))
        return shuffled

    def when(self, condition: Word) -> contextlib.AbstractContextManager:
        return self.if_then(condition.value)

    def give(self, result: Any = 0) -> None:
        self.ret(self.word(result).value)

    @contextlib.contextmanager
    def repeat(self, first: Any, goes_on: Callable[[Word], Word]) -> Iterator[list[Word]]:
        """A loop over one word. Its body replaces the word in the list by the next."""
        before, (head, body, end) = self.block, (self.append_basic_block() for _ in range(3))
        self.branch(head)
        self.position_at_end(head)
        (current := self.phi(I64)).add_incoming(self.word(first).value, before)
        self.cbranch(goes_on(Word(self, current)).value, body, end)
        self.position_at_end(body)
        yield (state := [Word(self, current)])
        current.add_incoming(state[0].value, self.block)
        self.branch(head)
        self.position_at_end(end)
        state[0] = Word(self, current)

    @contextlib.contextmanager
    def loop(self, start: Any, stop: Any) -> Iterator[Word]:
        with self.repeat(start, lambda index: index < stop) as index:
            yield index[0]
            index[0] += 1


def _signature(count: int) -> ir.FunctionType:
    return ir.FunctionType(I64, [I64] * count)


@functools.cache
def features() -> dict[str, bool]:
    """Of this processor, such as "avx2"."""
    return dict(binding.get_host_cpu_features())


@functools.cache
def _compiler() -> tuple[Any, Any]:
    with contextlib.suppress(RuntimeError):  # newer releases need no such call, and refuse it
        binding.initialize()
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    flags = ",".join(f"{'+' if has else '-'}{name}" for name, has in features().items())
    target = binding.Target.from_triple(binding.get_process_triple())
    machine = target.create_target_machine(binding.get_host_cpu_name(), flags, opt=1, jit=True)
    return machine, binding.create_mcjit_compiler(binding.parse_assembly(""), machine)


def _into_registers(module: Any, machine: Any) -> None:
    """The one pass that our code needs. LLVM's usual ones abort on some short vectors."""
    if hasattr(binding, "create_module_pass_manager"):  # llvmlite 0.44, as on Colab
        passes, more = binding.create_module_pass_manager(), []
    else:
        passes = binding.create_new_module_pass_manager()
        more = [binding.create_pass_builder(machine, binding.create_pipeline_tuning_options())]
    passes.add_sroa_pass()
    passes.run(module, *more)


def load(source: ir.Module, name: str) -> int:
    """Compiles a module for this processor, and gives the address of its function `name`."""
    machine, engine = _compiler()
    module = binding.parse_assembly(str(source))
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    _into_registers(module, machine)
    engine.add_object_file(binding.ObjectFileRef.from_data(machine.emit_object(module)))
    engine.finalize_object()
    return engine.get_function_address(name)
