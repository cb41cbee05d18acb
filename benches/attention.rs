//! Times the attention kernels: `cargo bench`. `benches/compare.py` runs PyTorch beside them.

use std::time::Duration;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use sal_bench::AttentionSpec;
use sal_cli::DeviceOptions;

fn attention(criterion: &mut Criterion) {
    let backend = DeviceOptions::default().open().expect("a device");
    let shapes = if backend.device().is_cpu() {
        [(2, 645), (16, 60), (1, 2048)]
    } else {
        [(36, 645), (36, 256), (4, 2048)]
    };
    for (batch, length) in shapes {
        let plain = AttentionSpec { batch, length, ..AttentionSpec::default() };
        let mut group = criterion.benchmark_group(format!("attention {batch} x {} x {length}", plain.heads));
        group
            .sample_size(20)
            .throughput(Throughput::Elements((batch * plain.heads * length * length) as u64));
        for (name, spec) in [
            ("forward", AttentionSpec { forward_only: true, ..plain }),
            ("forward and backward", plain),
            ("forward and backward with dropout", AttentionSpec { dropout: 0.1, ..plain }),
        ] {
            let mut workload = spec.build(&backend).expect("a workload");
            let mut total =
                |runs| runs as f64 * sal_bench::time(&mut *workload, &backend, runs).expect("a run");
            group.bench_function(name, |bencher| {
                bencher.iter_custom(|runs| Duration::from_secs_f64(total(runs)))
            });
        }
    }
}

criterion_group!(benches, attention);
criterion_main!(benches);
