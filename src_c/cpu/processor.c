/* The module sgmc._native.processor: which features the processor and operating system can run.
 * It stands apart, with no flags of its own, so that it is safe to import on any machine. */
#include <Python.h>

#ifdef __x86_64__
#define ADD(feature) PyModule_AddIntConstant(module, feature, !!__builtin_cpu_supports(feature))
#else
#define ADD(feature) PyModule_AddIntConstant(module, feature, 0)
#endif

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "sgmc._native.processor"};

PyMODINIT_FUNC PyInit_processor(void)
{
    PyObject *module = PyModule_Create(&definition);
    if (module && (ADD("avx2") || ADD("fma") || ADD("avx512f") || ADD("avx512dq") ||
                   ADD("avx512bw") || ADD("avx512vl")))
        Py_CLEAR(module);
    return module;
}
