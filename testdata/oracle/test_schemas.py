"""Our .fbs and .proto files against the schemas inside the LiteRT, TensorFlow and ONNX wheels."""

import importlib
import inspect
import re
from pathlib import Path

import pytest
from ai_edge_litert import schema_py_generated as litert

SCHEMA = Path(__file__).parents[2] / "schema"
FBS = re.sub(r"//.*", "", (SCHEMA / "tflite.fbs").read_text())
ENUMS = {
    name: (base, body)
    for name, base, body in re.findall(r"(?:enum|union) (\w+)(?: : (\w+))? \{(.*?)\}", FBS, re.DOTALL)
}
TABLES = dict(re.findall(r"table (\w+) \{(.*?)\}", FBS, re.DOTALL))
SCALARS = {
    "bool": "Bool", "byte": "Int8", "ubyte": "Uint8", "ushort": "Uint16", "int": "Int32", "uint": "Uint32",
    "long": "Int64", "ulong": "Uint64", "float": "Float32",
}  # fmt: skip
TENSORFLOW_MODULES = [
    "framework.graph_pb2", "framework.op_def_pb2", "framework.variable_pb2", "protobuf.saved_model_pb2",
    "protobuf.tensor_bundle_pb2", "protobuf.trackable_object_graph_pb2",
]  # fmt: skip


def members(name):
    """The numbers of an enum count from 0, and those of a union from 1."""
    base, body = ENUMS[name]
    number, found = -1 if base else 0, {}
    for member, given in re.findall(r"(\w+)(?: = (\d+))?", body):
        found[member] = number = int(given) if given else number + 1
    return found


@pytest.mark.parametrize("name", ENUMS)
def test_enum_numbers(name):
    assert members(name) == {member: getattr(getattr(litert, name), member) for member in members(name)}


@pytest.mark.parametrize("table", TABLES)
def test_table_slots_types_and_defaults(table):
    slot = -1
    for name, type, default, deprecated in re.findall(r"(\w+): (\S+?)(?: = (\w+))?( \(deprecated\))?;", TABLES[table]):
        is_union = type in ENUMS and not ENUMS[type][0]
        slot += 1 + is_union
        if deprecated:
            continue
        field = "".join(word[0].upper() + word[1:] for word in name.split("_"))
        adder = inspect.getsource(getattr(litert, f"{table}Add{field}"))
        kind, their_slot, their_default = re.search(r"Prepend(\w+)Slot\((\d+), .*, (\S+)\)", adder).groups()
        value = members(type)[default] if default and type in ENUMS else {"": 0, "true": 1}.get(default, default)
        ours = (SCALARS.get(ENUMS.get(type, [type])[0], "UOffsetTRelative"), slot, float(value))
        assert ours == (kind, int(their_slot), float(their_default)), name
        if element := SCALARS.get(type.strip("[]")) if type.startswith("[") else None:
            assert f"{element}Flags" in inspect.getsource(getattr(getattr(litert, table), field)), name


def proto_blocks(folder):
    """The fields of each message as (name, number, type, repeated), and the values of each enum, by dotted name."""
    text = re.sub(r"//.*", "", "".join(path.read_text() for path in sorted(folder.glob("*.proto"))))
    blocks, path = {}, []
    pattern = r"(message|enum|oneof) (\w+) \{|(\})|(repeated )?(?:([\w.]+) )?(\w+) = (\d+)"
    for kind, block, closes, repeated, type, name, number in re.findall(pattern, text):
        if kind:
            path.append("" if kind == "oneof" else block)
        elif closes:
            path.pop()
        else:
            blocks.setdefault(".".join(filter(None, path)), []).append((name, int(number), type, bool(repeated)))
    return blocks


def compare_message(blocks, ours, theirs, seen):
    """Follows fields, because a map's entries and some nested messages go by other names here."""
    from google.protobuf.descriptor_pb2 import FieldDescriptorProto

    if (ours, theirs.full_name) in seen:
        return
    seen.add((ours, theirs.full_name))
    for name, number, type, repeated in blocks.get(ours, []):
        field = theirs.fields_by_name[name]
        assert (number, repeated) == (field.number, field.is_repeated), f"{ours}.{name}"
        scopes = [".".join([*ours.split(".")[:depth], type]) for depth in range(ours.count(".") + 1, -1, -1)]
        block = next((scope for scope in scopes if scope in blocks), type)
        if field.message_type:
            compare_message(blocks, block, field.message_type, seen)
        elif field.enum_type:
            seen.add((block, field.enum_type.full_name))
            assert all(field.enum_type.values_by_name[value].number == code for value, code, *_ in blocks[block])
        else:
            their_type = FieldDescriptorProto.Type.Name(field.type).removeprefix("TYPE_").lower()
            assert type == their_type or {type, their_type} == {"bytes", "string"}, f"{ours}.{name}"


def test_proto_numbers_and_types():
    pytest.importorskip("tensorflow")
    blocks, seen = proto_blocks(SCHEMA / "proto"), set()
    for module in TENSORFLOW_MODULES:
        for name, theirs in importlib.import_module(
            f"tensorflow.core.{module}"
        ).DESCRIPTOR.message_types_by_name.items():
            compare_message(blocks, name, theirs, seen)
    assert set(blocks) - {ours for ours, _ in seen} == set()


def test_onnx_numbers_and_types():
    onnx = pytest.importorskip("onnx")
    blocks, seen = proto_blocks(SCHEMA / "proto" / "onnx"), set()
    compare_message(blocks, "ModelProto", onnx.ModelProto.DESCRIPTOR, seen)
    # Fields hold an element type as a plain number, so no field leads to that enum.
    assert set(blocks) - {ours for ours, _ in seen} == {"TensorProto.DataType"}
    assert all(onnx.TensorProto.DataType.Value(name) == code for name, code, *_ in blocks["TensorProto.DataType"])
