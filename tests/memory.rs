//! A long run holds no more memory than a short one. It has a process to itself, to count every byte.

mod common;

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicIsize, Ordering};

use sal_train::{Event, Recipe};
use sal_vqa::{Sal, Settings, Training};

static HELD: AtomicIsize = AtomicIsize::new(0);

struct Counting;

// SAFETY: it only counts what it passes on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HELD.fetch_add(layout.size() as isize, Ordering::Relaxed);
        // SAFETY: the caller's promise is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        HELD.fetch_sub(layout.size() as isize, Ordering::Relaxed);
        // SAFETY: the caller's promise is the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn memory_stays_flat_over_a_thousand_steps() -> anyhow::Result<()> {
    let train = Recipe { steps: 1000, batch_size: 2, validate_every: 100, ..Recipe::default() };
    let (records, mut held) = (sal_data::nearest_word_scenes(2, 0), Vec::with_capacity(10));
    // One thread, so that no other's scratch space comes into use late.
    rayon::ThreadPoolBuilder::new().num_threads(1).build()?.install(|| {
        let sal =
            Sal::pretrained(&common::files("t5"), Settings { train, ..Settings::default() }, &common::cpu())?;
        anyhow::Ok(Training::new(&sal, &records, &records)?.run(tempfile::tempdir()?.path(), |event| {
            if let Event::Validated { .. } = event {
                held.push(HELD.load(Ordering::Relaxed));
            }
        })?)
    })?;
    println!("bytes held after each 100 steps: {held:?}");
    assert!(held.len() == 10 && held[9] - held[1] < 4096, "{held:?}");
    Ok(())
}
