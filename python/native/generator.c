/* The base of tombola.Generator: its three words, and the runtime's functions on them. A call holds the
 * generator's lock, so threads that share one never draw the same numbers. */
#include "native.h"

generator_object *default_generator;

/* A holder of the lock never needs the GIL, so waiting with the GIL cannot deadlock. */
static tombola_generator *lock(PyObject *self) {
  generator_object *generator = (generator_object *)self;
  PyThread_acquire_lock(generator->lock, WAIT_LOCK);
  return &generator->value;
}

static bool unlock(PyObject *self, tombola_status status) {
  PyThread_release_lock(((generator_object *)self)->lock);
  return succeeded(status);
}

static tombola_generator snapshot(PyObject *self) {
  tombola_generator value = *lock(self);
  unlock(self, TOMBOLA_OK);
  return value;
}

static PyObject *as_words(tombola_generator value) {
  return Py_BuildValue("KKK", value.seed, value.stream, value.offset);
}

static PyObject *create(PyTypeObject *type, PyObject *Py_UNUSED(arguments), PyObject *Py_UNUSED(keywords)) {
  generator_object *self = (generator_object *)PyType_GenericAlloc(type, 0);
  if (self && !(self->lock = PyThread_allocate_lock())) {
    Py_DECREF(self);
    return PyErr_NoMemory();
  }
  return (PyObject *)self;
}

static void destroy(PyObject *self) {
  PyTypeObject *type = Py_TYPE(self);
  if (((generator_object *)self)->lock)
    PyThread_free_lock(((generator_object *)self)->lock);
  ((freefunc)PyType_GetSlot(type, Py_tp_free))(self);
  Py_DECREF(type);
}

static PyObject *get_words(PyObject *self, PyObject *Py_UNUSED(nothing)) {
  return as_words(snapshot(self));
}

static PyObject *set_words(PyObject *self, PyObject *arguments) {
  tombola_generator value;
  if (!PyArg_ParseTuple(arguments, "KKK", &value.seed, &value.stream, &value.offset))
    return NULL;
  if (value.offset % 4 != 0)
    return none_if(
        raise_error(TOMBOLA_BAD_ARGUMENT, "offset must be a multiple of 4, got %llu", value.offset));
  *lock(self) = value;
  return none_if(unlock(self, TOMBOLA_OK));
}

static PyObject *advance(PyObject *self, PyObject *count) {
  uint64_t words = PyLong_AsUnsignedLongLong(count);
  return none_if(!PyErr_Occurred() && unlock(self, tombola_generator_advance(lock(self), words)));
}

static PyObject *split(PyObject *self, PyObject *number) {
  Py_ssize_t count = PyLong_AsSsize_t(number);
  if (PyErr_Occurred())
    return NULL;
  tombola_generator *children = PyMem_New(tombola_generator, count);
  if (!children)
    return PyErr_NoMemory();
  PyObject *words = NULL;
  if (unlock(self, tombola_generator_split(lock(self), children, (size_t)count)))
    words = PyBytes_FromStringAndSize((const char *)children, count * (Py_ssize_t)sizeof *children);
  PyMem_Free(children);
  return words;
}

static PyObject *fold(PyObject *self, PyObject *number) {
  uint64_t data = PyLong_AsUnsignedLongLong(number);
  tombola_generator parent = snapshot(self), child;
  return !PyErr_Occurred() && succeeded(tombola_generator_fold(&parent, data, &child)) ? as_words(child)
                                                                                       : NULL;
}

static PyObject *save(PyObject *self, PyObject *for_torch) {
  tombola_generator value = snapshot(self);
  char bytes[TOMBOLA_GENERATOR_BYTES];
  bool torch = for_torch == Py_True;
  if (!succeeded(
          (torch ? tombola_generator_save_torch : tombola_generator_save)(&value, bytes, sizeof bytes)))
    return NULL;
  return PyBytes_FromStringAndSize(bytes, torch ? TOMBOLA_TORCH_GENERATOR_BYTES : TOMBOLA_GENERATOR_BYTES);
}

static PyObject *restore(PyObject *self, PyObject *arguments) {
  const char *bytes;
  Py_ssize_t size;
  int torch;
  if (!PyArg_ParseTuple(arguments, "y#p", &bytes, &size, &torch))
    return NULL;
  return none_if(unlock(self, (torch ? tombola_generator_restore_torch
                                     : tombola_generator_restore)(lock(self), bytes, (size_t)size)));
}

typedef struct transfer {
  tombola_generator *generator;
  const array *state;
} transfer;

static tombola_status run_transfer(tombola_context *context, void *data) {
  const transfer *job = data;
  return job->state->written ? tombola_generator_to_tensor(context, job->generator, job->state->tensor)
                             : tombola_generator_from_tensor(context, job->generator, job->state->tensor);
}

static PyObject *exchange(PyObject *self, PyObject *arguments) {
  generator_object *generator = (generator_object *)self;
  PyObject *state;
  int to_array;
  if (!PyArg_ParseTuple(arguments, "Op", &state, &to_array))
    return NULL;
  array_set set = {.caller = to_array ? "to_array" : "from_array"};
  transfer job = {&generator->value, set.arrays};
  bool done = add_array(&set, state, "state", to_array) && export_arrays(&set, NULL) &&
              run_in_context(&set, generator->lock, run_transfer, &job);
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

static PyType_Slot slots[] = {
    {Py_tp_new, create}, {Py_tp_dealloc, destroy}, {Py_tp_methods, methods}, {0, NULL}};

PyType_Spec generator_spec = {"tombola._native.Generator", sizeof(generator_object), 0,
                              Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots};
