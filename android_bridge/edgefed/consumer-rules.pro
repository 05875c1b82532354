# Python and ONNX Runtime's native code find these by name.
-keep class org.edgefed.** { *; }
-keep class ai.onnxruntime.** { *; }
