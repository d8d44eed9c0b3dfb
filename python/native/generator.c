/* The base of tombola.Generator: its three words, and the runtime's functions on them. It needs no lock,
 * since the runtime moves the offset atomically. */
#include "native.h"

PyObject *generator_type;

static tombola_generator *value_of(PyObject *self) {
  return &((generator_object *)self)->value;
}

static PyObject *as_words(tombola_generator value) {
  return Py_BuildValue("KKK", value.seed, value.stream, value.offset);
}

static PyObject *get_words(PyObject *self, PyObject *Py_UNUSED(nothing)) {
  return as_words(*value_of(self));
}

static PyObject *set_words(PyObject *self, PyObject *arguments) {
  tombola_generator value;
  if (!PyArg_ParseTuple(arguments, "KKK", &value.seed, &value.stream, &value.offset))
    return NULL;
  if (value.offset % 4 != 0)
    return none_if(
        raise_error(TOMBOLA_BAD_ARGUMENT, "offset must be a multiple of 4, got %llu", value.offset));
  *value_of(self) = value;
  return none_if(true);
}

static PyObject *advance(PyObject *self, PyObject *count) {
  uint64_t words = PyLong_AsUnsignedLongLong(count);
  return none_if(!PyErr_Occurred() && succeeded(tombola_generator_advance(value_of(self), words)));
}

static PyObject *split(PyObject *self, PyObject *number) {
  Py_ssize_t count = PyLong_AsSsize_t(number);
  if (PyErr_Occurred())
    return NULL;
  tombola_generator *children = PyMem_New(tombola_generator, count);
  if (!children)
    return PyErr_NoMemory();
  PyObject *words = NULL;
  if (succeeded(tombola_generator_split(value_of(self), children, (size_t)count)))
    words = PyBytes_FromStringAndSize((const char *)children, count * (Py_ssize_t)sizeof *children);
  PyMem_Free(children);
  return words;
}

static PyObject *fold(PyObject *self, PyObject *number) {
  uint64_t data = PyLong_AsUnsignedLongLong(number);
  tombola_generator parent = *value_of(self), child;
  return !PyErr_Occurred() && succeeded(tombola_generator_fold(&parent, data, &child)) ? as_words(child)
                                                                                       : NULL;
}

static PyObject *save(PyObject *self, PyObject *for_torch) {
  tombola_generator value = *value_of(self);
  char bytes[TOMBOLA_GENERATOR_BYTES];
  bool torch = for_torch == Py_True;
  if (!succeeded(
          (torch ? tombola_generator_save_torch : tombola_generator_save)(&value, bytes, sizeof bytes)))
    return NULL;
  return PyBytes_FromStringAndSize(bytes, torch ? TOMBOLA_TORCH_GENERATOR_BYTES : TOMBOLA_GENERATOR_BYTES);
}

/* Not the format for bytes with a length: in a build with Python 3.13's headers it fails on older
 * interpreters. */
static PyObject *restore(PyObject *self, PyObject *arguments) {
  PyObject *state;
  int torch;
  if (!PyArg_ParseTuple(arguments, "Sp", &state, &torch))
    return NULL;
  return none_if(succeeded((torch ? tombola_generator_restore_torch : tombola_generator_restore)(
      value_of(self), PyBytes_AsString(state), (size_t)PyBytes_Size(state))));
}

typedef struct transfer {
  tombola_generator *generator;
  const array *state;
} transfer;

static tombola_status run_transfer(tombola_context *context, void *data) {
  const transfer *job = data;
  return is_written(job->state->argument)
             ? tombola_generator_to_tensor(context, job->generator, job->state->tensor)
             : tombola_generator_from_tensor(context, job->generator, job->state->tensor);
}

static PyObject *exchange(PyObject *self, PyObject *arguments) {
  PyObject *state;
  int to_array;
  if (!PyArg_ParseTuple(arguments, "Op", &state, &to_array))
    return NULL;
  array_set set = {.caller = to_array ? "to_array" : "from_array"};
  tombola_argument argument = {.name = "state",
                               .kind = to_array ? TOMBOLA_ARGUMENT_OUTPUT : TOMBOLA_ARGUMENT_INPUT};
  transfer job = {value_of(self), set.arrays};
  bool done = add_array(&set, state, &argument) && export_arrays(&set, NULL) &&
              run_without_gil(set.site, run_transfer, &job);
  release_arrays(&set);
  return none_if(done);
}

static PyMethodDef methods[] = {
    {"_get_words", get_words, METH_NOARGS, NULL},
    {"_set_words", set_words, METH_VARARGS, NULL},
    {"_advance", advance, METH_O, NULL},
    {"_split", split, METH_O, NULL},
    {"_fold", fold, METH_O, NULL},
    {"_save", save, METH_O, NULL},
    {"_restore", restore, METH_VARARGS, NULL},
    {"_exchange", exchange, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyType_Slot slots[] = {{Py_tp_new, PyType_GenericNew}, {Py_tp_methods, methods}, {0, NULL}};

PyType_Spec generator_spec = {"tombola._native.Generator", sizeof(generator_object), 0,
                              Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots};
