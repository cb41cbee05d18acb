//! Compiles the CUDA sources: for GPUs with the `cuda` feature, and for the CPU with `cuda-emulation`.

use std::env;
use std::path::PathBuf;
use std::process::Command;

const SOURCE: &str = "src/gpu/kernels.cu";

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if cfg!(any(feature = "cuda", feature = "cuda-emulation")) {
        watch_sources("src".into());
    }
    if cfg!(feature = "cuda") {
        compile_for_gpus();
    }
    #[cfg(feature = "cuda-emulation")]
    cc::Build::new()
        .cpp(true)
        .std("c++17")
        .opt_level(2)
        .warnings(false)
        // Fibers jump between stacks, which the fortified longjmp refuses.
        .flag("-U_FORTIFY_SOURCE")
        .flag("-fno-strict-aliasing")
        .file("src/gpu/emulator.cpp")
        .compile("sal_cuda_emulation");
}

fn watch_sources(path: PathBuf) {
    if let Ok(entries) = path.read_dir() {
        entries.flatten().for_each(|entry| watch_sources(entry.path()));
    } else if path.extension().is_some_and(|extension| extension != "rs") {
        println!("cargo::rerun-if-changed={}", path.display());
    }
}

/// One file holds code for Ampere and Ada, code with `wgmma` for Hopper, and PTX for later GPUs. The
/// driver picks among them when it loads the file.
fn compile_for_gpus() {
    let roots = ["CUDA_ROOT", "CUDA_HOME", "CUDA_PATH"];
    roots.iter().for_each(|name| println!("cargo::rerun-if-env-changed={name}"));
    let mut installed = roots.iter().filter_map(env::var_os).map(|root| PathBuf::from(root).join("bin/nvcc"));
    let nvcc = installed.find(|path| path.exists()).unwrap_or("nvcc".into());
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR")).join("kernels.fatbin");
    let status = Command::new(&nvcc)
        .args(["--fatbin", "-O3", "-std=c++17", "--threads=0", SOURCE])
        .args(["-gencode=arch=compute_80,code=[sm_80,compute_80]", "-gencode=arch=compute_90a,code=sm_90a"])
        .arg("-o")
        .arg(out)
        .status()
        .unwrap_or_else(|error| panic!("cannot run {}: {error}; install CUDA 12 or later", nvcc.display()));
    assert!(status.success(), "nvcc could not compile {SOURCE}");
}
