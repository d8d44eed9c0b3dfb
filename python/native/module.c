/* The module itself: errors, and opening libraries of operators. */
#include "native.h"

#include <dlfcn.h>

PyObject *generator_type;
static PyObject *error_type, *operator_type;

static void raise_message(tombola_status status, PyObject *message) {
  PyObject *error = message ? PyObject_CallFunction(error_type, "Ni", message, (int)status) : NULL;
  if (error)
    PyErr_SetObject(error_type, error);
  Py_XDECREF(error);
}

bool raise_error(tombola_status status, const char *format, ...) {
  va_list values;
  va_start(values, format);
  raise_message(status, PyUnicode_FromFormatV(format, values));
  va_end(values);
  return false;
}

bool succeeded(tombola_status status) {
  return status == TOMBOLA_OK || raise_error(status, "%s", tombola_error_message());
}

bool blame(const char *format, ...) {
  if (!PyErr_ExceptionMatches(PyExc_Exception))
    return false;
  PyObject *type, *cause, *traceback;
  PyErr_Fetch(&type, &cause, &traceback);
  PyErr_NormalizeException(&type, &cause, &traceback);
  va_list values;
  va_start(values, format);
  PyObject *subject = PyUnicode_FromFormatV(format, values);
  va_end(values);
  if (subject)
    raise_error(TOMBOLA_BAD_ARGUMENT, "%U: %S", subject, cause);
  Py_XDECREF(subject);
  Py_XDECREF(type);
  Py_XDECREF(cause);
  Py_XDECREF(traceback);
  return false;
}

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

static PyObject *set_default_generator(PyObject *Py_UNUSED(module), PyObject *generator) {
  if (!PyObject_TypeCheck(generator, (PyTypeObject *)generator_type))
    return none_if(raise_error(TOMBOLA_BAD_ARGUMENT, "expected a Generator, got %R", generator));
  Py_INCREF(generator);
  default_generator = (generator_object *)generator;
  return none_if(true);
}

/* A library made by `cc -shared ops.o` names no runtime, and finds this one once it is global. */
static bool share_runtime(void) {
  Dl_info runtime;
  return (dladdr((void *)tombola_launch, &runtime) &&
          dlopen(runtime.dli_fname, RTLD_NOW | RTLD_GLOBAL | RTLD_NOLOAD)) ||
         raise_error(TOMBOLA_UNSUPPORTED, "cannot share libtombola with other libraries");
}

static bool import_error(void) {
  PyObject *errors = PyImport_ImportModule("tombola._errors");
  error_type = errors ? PyObject_GetAttrString(errors, "Error") : NULL;
  Py_XDECREF(errors);
  return error_type;
}

static bool add_type(PyObject *module, const char *name, PyType_Spec *spec, PyObject **type) {
  *type = PyType_FromSpec(spec);
  return *type && PyObject_SetAttrString(module, name, *type) == 0;
}

PyMODINIT_FUNC PyInit__native(void) {
  static PyMethodDef functions[] = {
      {"open_library", open_library, METH_O, NULL},
      {"set_default_generator", set_default_generator, METH_O, NULL},
      {"set_threads", set_threads, METH_O, NULL},
      {"open_devices", open_devices, METH_NOARGS, NULL},
      {"synchronize", synchronize, METH_VARARGS, NULL},
      {NULL, NULL, 0, NULL},
  };
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "tombola._native", .m_size = -1,
                                   .m_methods = functions};
  PyObject *module = PyModule_Create(&definition);
  if (module && import_error() && import_adapters() && share_runtime() &&
      add_type(module, "Operator", &operator_spec, &operator_type) &&
      add_type(module, "Generator", &generator_spec, &generator_type) &&
      PyModule_AddStringConstant(module, "version", tombola_version()) == 0)
    return module;
  Py_XDECREF(module);
  return NULL;
}
