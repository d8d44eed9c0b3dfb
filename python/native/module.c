/* Puts the extension module together. */
#include "native.h"

#include <dlfcn.h>

/* A library made by `cc -shared ops.o` names no runtime, and finds this one once it is global. */
static bool share_runtime(void) {
  Dl_info runtime;
  return (dladdr((void *)tombola_launch, &runtime) &&
          dlopen(runtime.dli_fname, RTLD_NOW | RTLD_GLOBAL | RTLD_NOLOAD)) ||
         raise_error(TOMBOLA_UNSUPPORTED, "cannot share libtombola with other libraries");
}

static bool add_type(PyObject *module, const char *name, PyType_Spec *spec, PyObject **type) {
  *type = PyType_FromSpec(spec);
  return *type && PyObject_SetAttrString(module, name, *type) == 0;
}

PyMODINIT_FUNC PyInit__native(void) {
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "tombola._native", .m_size = -1};
  PyObject *module = PyModule_Create(&definition), *operator_type;
  if (module && import_error() && import_adapters() && import_default_generator() && share_runtime() &&
      add_type(module, "Operator", &operator_spec, &operator_type) &&
      add_type(module, "Generator", &generator_spec, &generator_type) &&
      PyModule_AddFunctions(module, context_functions) == 0 &&
      PyModule_AddFunctions(module, descriptor_functions) == 0 &&
      PyModule_AddFunctions(module, xla_functions) == 0 &&
      PyModule_AddStringConstant(module, "version", tombola_version()) == 0)
    return module;
  Py_XDECREF(module);
  return NULL;
}
