plugins {
    id("com.android.application")
}

android {
    namespace = "org.edgefed.keyboard"
    compileSdk = 35

    defaultConfig {
        applicationId = "org.edgefed.keyboard"
        minSdk = 24
        targetSdk = 34
        versionCode = 1
        versionName = "0.2.0"
        // Without this, ONNX Runtime would bring in ABIs for which the library has no Python.
        ndk { abiFilters += listOf("arm64-v8a", "x86_64") }
    }
}

dependencies {
    implementation(project(":edgefed"))
}
