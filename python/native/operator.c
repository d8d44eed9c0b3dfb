/* The base of tombola.Operator: a call fills the C argument struct that the descriptor lays out. The runtime
 * checks the values, so only what cannot be put into the struct is refused here. */
#include "native.h"

typedef struct operator_object {
  PyObject base;
  const tombola_operator *op;
  PyObject *indices; /* from an argument's name to its index; cuda_stream comes after the last */
} operator_object;

typedef struct call {
  const tombola_operator *op;
  PyObject *values[TOMBOLA_MAX_ARGUMENTS + 1];
  generator_object *generator;
  size_t workspace_size;
  const DLTensor **tensor_fields[TOMBOLA_MAX_ARGUMENTS]; /* where each array's tensor goes */
  tombola_value fields[TOMBOLA_MAX_ARGUMENTS];           /* the struct; no field is larger than a value */
  array_set arrays;
} call;

static bool is_state(const tombola_operator *op, uint64_t index) {
  return index > 0 && op->arguments[index - 1].kind == TOMBOLA_ARGUMENT_GENERATOR;
}

/* A generator's state tensor has no position, so that calls read (gen, out). */
static bool collect(const operator_object *self, PyObject *positional, PyObject *keywords, call *call) {
  const tombola_operator *op = self->op;
  uint64_t index = 0;
  for (Py_ssize_t position = 0, count = PyTuple_Size(positional); position < count; position++, index++) {
    index += is_state(op, index);
    if (index >= op->argument_count)
      return raise_error(TOMBOLA_BAD_ARGUMENT, "%s: expected at most %zd arguments, got %zd", op->name,
                         position, count);
    call->values[index] = PyTuple_GetItem(positional, position);
  }
  PyObject *name, *value;
  for (Py_ssize_t position = 0; keywords && PyDict_Next(keywords, &position, &name, &value);) {
    PyObject *found = PyDict_GetItem(self->indices, name);
    if (!found)
      return raise_error(TOMBOLA_BAD_ARGUMENT, "%s: there is no argument %R", op->name, name);
    PyObject **slot = &call->values[PyLong_AsLong(found)];
    if (*slot)
      return raise_error(TOMBOLA_BAD_ARGUMENT, "%s: %S was given twice", op->name, name);
    *slot = value;
  }
  return true;
}

static bool read_integer(PyObject *integer, tombola_value *value) {
  int overflow;
  *value = tombola_int(PyLong_AsLongLongAndOverflow(integer, &overflow));
  if (overflow)
    *value = tombola_uint(PyLong_AsUnsignedLongLong(integer));
  return !PyErr_Occurred();
}

static bool read_number(const call *call, const tombola_argument *argument, PyObject *object,
                        tombola_value *value) {
  if (argument->scalar_type < TOMBOLA_F32 && PyIndex_Check(object)) {
    PyObject *integer = PyNumber_Index(object);
    bool read = integer && read_integer(integer, value);
    Py_XDECREF(integer);
    return read || blame("%s: %s must be an integer from -2^63 to 2^64 - 1", call->op->name, argument->name);
  }
  *value = tombola_float(PyFloat_AsDouble(object));
  if (PyErr_Occurred())
    return blame("%s: %s must be a number", call->op->name, argument->name);
  /* NumPy's bool is a number, but not an index. */
  if (argument->scalar_type < TOMBOLA_F32 && argument->highest == 1 && (value->as.f == 0 || value->as.f == 1))
    *value = tombola_int((int64_t)value->as.f);
  return true;
}

static bool add_tensor(call *call, const tombola_argument *argument, PyObject *object,
                       const DLTensor **field) {
  call->tensor_fields[call->arrays.count] = field;
  return add_array(&call->arrays, object, argument->name,
                   argument->kind == TOMBOLA_ARGUMENT_OUTPUT || argument->kind == TOMBOLA_ARGUMENT_INOUT);
}

static PyObject *given(const call *call, uint64_t index) {
  return call->values[index] == Py_None ? NULL : call->values[index];
}

/* An array in a generator's place is its state tensor. */
static bool fill_generator(call *call, uint64_t index, tombola_generator **field) {
  PyObject *object = given(call, index);
  if (!object || PyObject_TypeCheck(object, (PyTypeObject *)generator_type)) {
    call->generator = object || given(call, index + 1) ? (generator_object *)object : default_generator;
    *field = call->generator ? &call->generator->value : NULL;
    return true;
  }
  PyObject *adapter = find_adapter(object);
  if (adapter && (adapter == Py_None || given(call, index + 1)))
    return raise_error(TOMBOLA_BAD_ARGUMENT, "%s: %s must be a tombola.Generator, got %R", call->op->name,
                       call->op->arguments[index].name, Py_TYPE(object));
  call->values[index + 1] = object;
  return adapter;
}

static bool fill_field(call *call, uint64_t index) {
  const tombola_argument *argument = &call->op->arguments[index];
  void *field = (char *)call->fields + argument->offset;
  PyObject *object = given(call, index);
  if (argument->kind == TOMBOLA_ARGUMENT_GENERATOR)
    return fill_generator(call, index, field);
  if (!object)
    return true;
  if (argument->kind != TOMBOLA_ARGUMENT_SCALAR && argument->kind != TOMBOLA_ARGUMENT_PER_ROW)
    return add_tensor(call, argument, object, field);
  tombola_value *value = field;
  PyObject *adapter = argument->kind == TOMBOLA_ARGUMENT_SCALAR ? Py_None : find_adapter(object);
  if (adapter == Py_None)
    return read_number(call, argument, object, value);
  value->kind = TOMBOLA_TENSOR;
  return adapter && add_tensor(call, argument, object, &value->as.tensor);
}

static tombola_status run_call(tombola_context *context, void *data) {
  const call *call = data;
  return tombola_call(context, call->op, call->fields, call->op->arguments_size);
}

static tombola_status measure_call(tombola_context *context, void *data) {
  call *call = data;
  return tombola_workspace_size(context, call->op, call->fields, call->op->arguments_size,
                                &call->workspace_size);
}

static bool fill_and_run(call *call, context_task *task) {
  for (uint64_t index = 0; index < call->op->argument_count; index++)
    if (!fill_field(call, index))
      return false;
  if (!export_arrays(&call->arrays, given(call, call->op->argument_count)))
    return false;
  for (int index = 0; index < call->arrays.count; index++)
    *call->tensor_fields[index] = call->arrays.arrays[index].tensor;
  return run_in_context(&call->arrays, call->generator ? call->generator->lock : NULL, task, call);
}

static PyObject *invoke(PyObject *object, PyObject *positional, PyObject *keywords, context_task *task) {
  const operator_object *self = (operator_object *)object;
  call call;
  call.op = self->op;
  call.generator = NULL;
  call.arrays.caller = self->op->name;
  call.arrays.count = 0;
  memset((void *)call.values, 0, sizeof call.values);
  memset(call.fields, 0, self->op->arguments_size);
  bool done = collect(self, positional, keywords, &call) && fill_and_run(&call, task);
  release_arrays(&call.arrays);
  return done && task == measure_call ? PyLong_FromSize_t(call.workspace_size) : none_if(done);
}

static PyObject *call_operator(PyObject *self, PyObject *positional, PyObject *keywords) {
  return invoke(self, positional, keywords, run_call);
}

static PyObject *workspace_size(PyObject *self, PyObject *positional, PyObject *keywords) {
  return invoke(self, positional, keywords, measure_call);
}

static bool add_index(PyObject *indices, const char *name, uint64_t index) {
  PyObject *number = PyLong_FromUnsignedLongLong(index);
  bool added = number && PyDict_SetItemString(indices, name, number) == 0;
  Py_XDECREF(number);
  return added;
}

static PyObject *create(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords)) {
  PyObject *capsule;
  const tombola_operator *op;
  if (!PyArg_ParseTuple(arguments, "O", &capsule) ||
      !(op = PyCapsule_GetPointer(capsule, "tombola_operator")))
    return NULL;
  operator_object *self = (operator_object *)PyType_GenericAlloc(type, 0);
  if (!self)
    return NULL;
  self->op = op;
  bool ready = (self->indices = PyDict_New()) && add_index(self->indices, "cuda_stream", op->argument_count);
  for (uint64_t index = 0; ready && index < op->argument_count; index++)
    ready = add_index(self->indices, op->arguments[index].name, index);
  if (!ready)
    Py_CLEAR(self);
  return (PyObject *)self;
}

static void destroy(PyObject *self) {
  PyTypeObject *type = Py_TYPE(self);
  Py_XDECREF(((operator_object *)self)->indices);
  ((freefunc)PyType_GetSlot(type, Py_tp_free))(self);
  Py_DECREF(type);
}

/* Gives (name, doc, causes, arguments), where each argument is (name, doc, required, positional). */
static PyObject *describe(PyObject *self, PyObject *Py_UNUSED(nothing)) {
  const tombola_operator *op = ((operator_object *)self)->op;
  PyObject *causes = PyTuple_New((Py_ssize_t)op->cause_count);
  PyObject *arguments = causes ? PyTuple_New((Py_ssize_t)op->argument_count) : NULL;
  for (uint64_t index = 0; !PyErr_Occurred() && index < op->cause_count; index++)
    PyTuple_SetItem(causes, (Py_ssize_t)index, PyUnicode_FromFormat("%s", op->causes[index]));
  for (uint64_t index = 0; !PyErr_Occurred() && index < op->argument_count; index++) {
    const tombola_argument *argument = &op->arguments[index];
    bool required = !(argument->flags & TOMBOLA_OPTIONAL) && argument->kind != TOMBOLA_ARGUMENT_GENERATOR;
    PyTuple_SetItem(arguments, (Py_ssize_t)index,
                    Py_BuildValue("sNii", argument->name,
                                  PyUnicode_FromFormat("%s", argument->doc ? argument->doc : ""), required,
                                  !is_state(op, index)));
  }
  PyObject *description = NULL;
  if (!PyErr_Occurred())
    description = Py_BuildValue("sNOO", op->name, PyUnicode_FromFormat("%s", op->doc ? op->doc : ""), causes,
                                arguments);
  Py_XDECREF(causes);
  Py_XDECREF(arguments);
  return description;
}

static PyMethodDef methods[] = {
    {"_describe", describe, METH_NOARGS, NULL},
    {"workspace_size", (PyCFunction)(void (*)(void))workspace_size, METH_VARARGS | METH_KEYWORDS,
     "Takes a call's arguments, runs nothing, and gives the bytes of workspace that the call needs."},
    {NULL, NULL, 0, NULL},
};

static PyType_Slot slots[] = {
    {Py_tp_new, create}, {Py_tp_dealloc, destroy}, {Py_tp_call, call_operator}, {Py_tp_methods, methods},
    {0, NULL},
};

PyType_Spec operator_spec = {"tombola._native.Operator", sizeof(operator_object), 0,
                             Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots};
