// The key of a call. Calls with one key differ only in addresses and in scalars that are handed on.

#pragma once

#include <algorithm>
#include <cstring>

#include "arguments.h"

namespace {

using Key = std::pmr::vector<int64_t>;

void append_value(Key &key, const Argument &value, int depth = 0) {
  PyObject *object = value.object;
  Py_ssize_t size;
  const char *text;
  key.push_back(value.type);
  if (value.kind == Argument::INTEGER || value.kind == Argument::FLOAT) {
    key.insert(key.end(), {-1, value.integer, 0});
    std::memcpy(&key.back(), &value.number, sizeof(double));
  } else if (PyUnicode_CheckExact(object) && (text = PyUnicode_AsUTF8AndSize(object, &size))) {
    key.push_back(size);
    key.resize(key.size() + (size + 7) / 8);
    std::memcpy(key.data() + key.size() - (size + 7) / 8, text, size);
  } else if ((PyTuple_CheckExact(object) || PyList_CheckExact(object)) && depth < 8) {
    key.push_back(PySequence_Fast_GET_SIZE(object));
    for (Py_ssize_t index = 0; index < PySequence_Fast_GET_SIZE(object); ++index) {
      Argument item(PySequence_Fast_GET_ITEM(object, index));
      append_value(key, item, depth + 1);
      if (item.kind == Argument::ARRAY) break;  // No plan has this key: Python spreads such a list.
    }
  } else {
    PyErr_Clear();
    key.insert(key.end(), {-2, intptr_t(object)});
  }
}

void append_array(Key &key, Argument &argument) {
  const DLTensor &array = argument.array;
  int64_t address = intptr_t(array.data), itemsize = (array.dtype >> 8 & 0xff) / 8;
  int64_t flags = (address & 15) | !address << 4 | argument.read_only << 5;
  key.push_back(argument.type);
  key.push_back(int64_t(array.rank) << 32 | array.device_type << 16 | uint16_t(array.device));
  key.push_back(flags << 32 | array.dtype);
  argument.low = address;
  argument.high = address + itemsize;
  for (int axis = 0; axis < array.rank; ++axis) {
    key.push_back(array.shape[axis]);
    key.push_back(array.strides[axis]);
    int64_t reach = (array.shape[axis] - 1) * array.strides[axis] * itemsize;
    (reach < 0 ? argument.low : argument.high) += reach;
  }
}

// A key that was made lately is given again, since Python has then hashed it already.
PyObject *as_bytes(const Key &key) {
  static PyObject *recent[1024];
  uint64_t mixed = 0;
  for (uint64_t word : key) mixed = mixed * 33 + word;
  PyObject *&bytes = recent[mixed * 0x9e3779b97f4a7c15 >> 54];
  auto *data = reinterpret_cast<const char *>(key.data());
  Py_ssize_t size = key.size() * sizeof(int64_t);
  if (!bytes || Py_SIZE(bytes) != size || std::memcmp(PyBytes_AS_STRING(bytes), data, size))
    Py_XSETREF(bytes, PyBytes_FromStringAndSize(data, size));
  return Py_XNewRef(bytes);
}

// Arrays whose spans meet give their distance, which settles whether they share an element.
void append_overlaps(Frame &frame) {
  const auto &arguments = frame.arguments;
  std::pmr::vector<std::pair<int64_t, int64_t>> starts(&frame.memory), pairs(&frame.memory);
  starts.reserve(arguments.size());
  for (size_t slot = 0; slot < arguments.size(); ++slot)
    if (arguments[slot].kind == Argument::ARRAY) starts.emplace_back(arguments[slot].low, slot);
  std::sort(starts.begin(), starts.end());
  for (auto own = starts.begin(); own != starts.end(); ++own) {
    int64_t high = arguments[own->second].high;
    for (auto other = own + 1; other != starts.end() && other->first < high; ++other)
      pairs.emplace_back(own->second, other->second);
  }
  std::sort(pairs.begin(), pairs.end());
  for (auto [a, b] : pairs)
    frame.key.insert(frame.key.end(), {a, b, arguments[a].array.data - arguments[b].array.data});
}

// All that a plan may depend on. The scalars whose bit is set in `mask` give only their type.
PyObject *make_key(Frame &frame, uint64_t mask, PyObject *keywords) {
  Key &key = frame.key;
  key.assign({int64_t(mask), int64_t(frame.arguments.size())});
  for (size_t slot = 0; slot < frame.arguments.size(); ++slot) {
    Argument &argument = frame.arguments[slot];
    if (argument.kind == Argument::ARRAY) {
      append_array(key, argument);
    } else if (argument.kind != Argument::OTHER && slot < 64 && mask >> slot & 1) {
      key.insert(key.end(), {argument.type, -3});
    } else {
      append_value(key, argument);
    }
  }
  append_overlaps(frame);
  if (keywords && PyTuple_GET_SIZE(keywords)) append_value(key, Argument(keywords));
  return as_bytes(key);
}

}  // namespace
