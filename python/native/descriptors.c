/* Opens libraries of operators, and turns their descriptors into tuples, which _signature.py reads. */
#include "native.h"

#include <dlfcn.h>

/* A library stays loaded for good, since contexts and CUDA graphs point into it. */
static PyObject *open_library(PyObject *Py_UNUSED(module), PyObject *encoded_path) {
  const char *path = PyBytes_AsString(encoded_path);
  if (!path)
    return NULL;
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (!library)
    return none_if(raise_error(TOMBOLA_BAD_ARGUMENT, "%s", dlerror()));
  const tombola_operator_list *catalog = dlsym(library, "tombola_catalog");
  if (!catalog) {
    dlclose(library);
    return none_if(raise_error(TOMBOLA_BAD_ARGUMENT, "%s holds no Tombola operators", path));
  }
  PyObject *descriptors = PyTuple_New(catalog->end - catalog->begin);
  for (Py_ssize_t index = 0; descriptors && index < catalog->end - catalog->begin; index++) {
    const tombola_operator *op = catalog->begin[index];
    PyObject *capsule = NULL;
    if (op->abi_version == TOMBOLA_ABI_VERSION)
      capsule = PyCapsule_New((void *)op, "tombola_operator", NULL);
    else
      raise_error(TOMBOLA_UNSUPPORTED,
                  "%s was compiled for ABI version %d, and this package has version %d: "
                  "compile its definitions again with the tombolac of Tombola " TOMBOLA_VERSION,
                  path, (int)op->abi_version, TOMBOLA_ABI_VERSION);
    if (!capsule || PyTuple_SetItem(descriptors, index, capsule) != 0)
      Py_CLEAR(descriptors);
  }
  return descriptors;
}

typedef PyObject *item_maker(const tombola_operator *op, uint64_t index);

static PyObject *tuple_of(const tombola_operator *op, uint64_t count, item_maker *make) {
  PyObject *items = PyErr_Occurred() ? NULL : PyTuple_New((Py_ssize_t)count);
  for (uint64_t index = 0; items && index < count; index++) {
    PyObject *item = make(op, index);
    if (!item || PyTuple_SetItem(items, (Py_ssize_t)index, item) != 0)
      Py_CLEAR(items);
  }
  return items;
}

/* Unlike the format "s", this replaces bytes that are not UTF-8. */
static PyObject *text(const char *bytes) {
  return PyUnicode_FromFormat("%s", bytes ? bytes : "");
}

static PyObject *cause(const tombola_operator *op, uint64_t index) {
  return text(op->causes[index]);
}

static PyObject *dimension(const tombola_operator *op, uint64_t index) {
  return Py_BuildValue("sL", op->dimensions[index].name, op->dimensions[index].rows);
}

static PyObject *argument(const tombola_operator *op, uint64_t index) {
  const tombola_argument *a = &op->arguments[index];
  return Py_BuildValue("sNKKKLK(LLLL)KK", a->name, text(a->doc), a->kind, a->flags, a->types, a->same_type_as,
                       a->axis_count, a->axes[0], a->axes[1], a->axes[2], a->axes[3], a->scalar_type,
                       a->fallback);
}

static PyObject *describe(PyObject *Py_UNUSED(module), PyObject *capsule) {
  const tombola_operator *op = operator_in(capsule);
  if (!op)
    return NULL;
  return Py_BuildValue("sNNNN", op->name, text(op->doc), tuple_of(op, op->cause_count, cause),
                       tuple_of(op, op->dimension_count, dimension),
                       tuple_of(op, op->argument_count, argument));
}

PyMethodDef descriptor_functions[] = {
    {"open_library", open_library, METH_O, NULL},
    {"describe", describe, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};
