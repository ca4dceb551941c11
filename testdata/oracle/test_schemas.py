"""Our .fbs and .proto files against the schemas inside the LiteRT, TensorFlow and ONNX wheels."""

import importlib
import inspect
import re
from pathlib import Path

import pytest

SCHEMA = Path(__file__).parents[2] / "schema"
# For each of our schemas, the generated modules of the wheel that has the original.
PUBLISHED = {
    "tflite.fbs": ["ai_edge_litert.schema_py_generated"],
    "metadata.fbs": ["mediapipe.tasks.metadata.metadata_schema_py_generated"],
    "mediapipe.fbs": [
        "mediapipe.tasks.metadata.object_detector_metadata_schema_py_generated",
        "mediapipe.tasks.metadata.image_segmenter_metadata_schema_py_generated",
    ],
}
FBS = {file: re.sub(r"//.*", "", (SCHEMA / file).read_text()) for file in PUBLISHED}
ENUMS = {
    (file, name): (base, body)
    for file, text in FBS.items()
    for name, base, body in re.findall(r"(?:enum|union) (\w+)(?: : (\w+))? \{(.*?)\}", text, re.DOTALL)
}
TABLES = {
    (file, name): body
    for file, text in FBS.items()
    for name, body in re.findall(r"table (\w+) \{(.*?)\}", text, re.DOTALL)
}
SCALARS = {
    "bool": "Bool", "byte": "Int8", "ubyte": "Uint8", "ushort": "Uint16", "int": "Int32", "uint": "Uint32",
    "long": "Int64", "ulong": "Uint64", "float": "Float32",
}  # fmt: skip
TENSORFLOW_MODULES = [
    "framework.graph_pb2", "framework.op_def_pb2", "framework.variable_pb2", "protobuf.saved_model_pb2",
    "protobuf.tensor_bundle_pb2", "protobuf.trackable_object_graph_pb2",
]  # fmt: skip


def published(file, name):
    """The generated module that defines this enum or table."""
    modules = [pytest.importorskip(module) for module in PUBLISHED[file]]
    return next(module for module in modules if hasattr(module, name))


def members(file, name):
    """The numbers of an enum count from 0, and those of a union from 1."""
    base, body = ENUMS[file, name]
    number, found = -1 if base else 0, {}
    for member, given in re.findall(r"(\w+)(?: = (\d+))?", body):
        found[member] = number = int(given) if given else number + 1
    return found


@pytest.mark.parametrize(("file", "name"), ENUMS)
def test_enum_numbers(file, name):
    ours, theirs = members(file, name), getattr(published(file, name), name)
    assert ours == {member: getattr(theirs, member) for member in ours}
    # Metadata is rewritten, so its schema must be whole.
    if file != "tflite.fbs":
        assert {member for member in vars(theirs) if not member.startswith("_")} <= {*ours, "NONE"}


@pytest.mark.parametrize(("file", "table"), TABLES)
def test_table_slots_types_and_defaults(file, table):
    module, slot = published(file, table), -1
    fields = re.findall(r"(\w+): (\S+?)(?: = (\w+))?( \(deprecated\))?;", TABLES[file, table])
    for name, type, default, deprecated in fields:
        enum = ENUMS.get((file, type))
        is_union = bool(enum) and not enum[0]
        slot += 1 + is_union
        if deprecated:
            continue
        field = "".join(word[0].upper() + word[1:] for word in name.split("_"))
        adder = inspect.getsource(getattr(module, f"{table}Add{field}"))
        kind, their_slot, their_default = re.search(r"Prepend(\w+)Slot\((\d+), .*, (\S+)\)", adder).groups()
        value = members(file, type)[default] if default and enum else {"": 0, "true": 1}.get(default, default)
        ours = (SCALARS.get(enum[0] if enum else type, "UOffsetTRelative"), slot, float(value))
        assert ours == (kind, int(their_slot), float(their_default)), name
        if element := SCALARS.get(type.strip("[]")) if type.startswith("[") else None:
            assert f"{element}Flags" in inspect.getsource(getattr(getattr(module, table), field)), name
    if file != "tflite.fbs":
        assert f"StartObject({slot + 1})" in inspect.getsource(getattr(module, f"{table}Start"))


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
