/* The contexts behind calls. A CPU call borrows an idle one, so threads run side by side. Each GPU has one,
 * under a lock, which lasts as long as the process because captured graphs use its kernels and workspace.
 * The GIL guards the tables. */
#include "native.h"

enum { MAX_IDLE = 64, MAX_DEVICES = 64 };

static tombola_context *idle[MAX_IDLE];
static int idle_count, cpu_threads;

static struct {
  tombola_context *context;
  PyThread_type_lock lock;
} devices[MAX_DEVICES];

static bool open_device(int device) {
  if (device >= MAX_DEVICES)
    return raise_error(TOMBOLA_NO_DEVICE, "CUDA device %d is past the %d that Tombola uses", device,
                       MAX_DEVICES);
  if (!devices[device].lock && !(devices[device].lock = PyThread_allocate_lock()))
    return PyErr_NoMemory();
  return devices[device].context || succeeded(tombola_context_create_cuda(device, &devices[device].context));
}

static tombola_status run_on_gpu(const array_set *place, context_task *task, void *data) {
  tombola_context *context = devices[place->cuda_device].context;
  PyThread_acquire_lock(devices[place->cuda_device].lock, WAIT_LOCK);
  tombola_context_set_stream(context, place->stream);
  tombola_status status = task(context, data);
  if (status == TOMBOLA_OK && place->must_wait)
    status = tombola_synchronize(context);
  PyThread_release_lock(devices[place->cuda_device].lock);
  return status;
}

static tombola_context *borrow_cpu_context(void) {
  tombola_context *context = idle_count ? idle[--idle_count] : NULL;
  if (!context && !succeeded(tombola_context_create_cpu(&context)))
    return NULL;
  tombola_context_set_threads(context, cpu_threads);
  return context;
}

static void return_cpu_context(tombola_context *context) {
  if (idle_count < MAX_IDLE)
    idle[idle_count++] = context;
  else
    tombola_context_destroy(context);
}

bool run_in_context(const array_set *place, PyThread_type_lock lock, context_task *task, void *data) {
  tombola_context *cpu = NULL;
  if (place->cuda_device >= 0 ? !open_device(place->cuda_device) : !(cpu = borrow_cpu_context()))
    return false;
  PyThreadState *thread = PyEval_SaveThread();
  if (lock)
    PyThread_acquire_lock(lock, WAIT_LOCK);
  tombola_status status = cpu ? task(cpu, data) : run_on_gpu(place, task, data);
  if (lock)
    PyThread_release_lock(lock);
  PyEval_RestoreThread(thread);
  if (cpu)
    return_cpu_context(cpu);
  return succeeded(status);
}

PyObject *set_threads(PyObject *Py_UNUSED(module), PyObject *count) {
  int threads;
  if (!PyArg_Parse(count, "i", &threads))
    return none_if(blame("set_threads"));
  tombola_context *context = borrow_cpu_context();
  if (!context)
    return NULL;
  tombola_status status = tombola_context_set_threads(context, threads);
  return_cpu_context(context);
  if (status == TOMBOLA_OK)
    cpu_threads = threads;
  return none_if(succeeded(status));
}

/* Bit d is set once device d has been used. */
PyObject *open_devices(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
  unsigned long long bits = 0;
  for (int device = 0; device < MAX_DEVICES; device++)
    if (devices[device].context)
      bits |= 1ULL << device;
  return PyLong_FromUnsignedLongLong(bits);
}

static tombola_status wait_for_stream(tombola_context *context, void *Py_UNUSED(data)) {
  return tombola_synchronize(context);
}

PyObject *synchronize(PyObject *Py_UNUSED(module), PyObject *arguments) {
  array_set place = {0};
  unsigned long long stream;
  if (!PyArg_ParseTuple(arguments, "iK", &place.cuda_device, &stream))
    return NULL;
  place.stream = (void *)(uintptr_t)stream;
  return none_if(run_in_context(&place, NULL, wait_for_stream, NULL));
}
