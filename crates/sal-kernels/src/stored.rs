//! Tensors as a safetensors stream.

use std::io::{self, Write};

use candle_core::{DType, Tensor};
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};

/// How many values are copied from the device at a time.
const PIECE: usize = 1 << 18;

/// Writes tensors in the safetensors format, as f32, without copying any of them whole.
pub fn write_tensors(out: &mut dyn Write, tensors: &[(String, Tensor)]) -> io::Result<()> {
    let mut end = 0;
    let infos = tensors.iter().map(|(name, tensor)| {
        let start = end;
        end += tensor.elem_count() * size_of::<f32>();
        (
            name.clone(),
            TensorInfo { dtype: Dtype::F32, shape: tensor.dims().to_vec(), data_offsets: (start, end) },
        )
    });
    // transformers refuses a file that does not name PyTorch's layout.
    let metadata = Metadata::new(Some([("format".into(), "pt".into())].into()), infos.collect());
    let mut header = serde_json::to_vec(&metadata.map_err(io::Error::other)?)?;
    header.resize(header.len().next_multiple_of(8), b' ');
    out.write_all(&(header.len() as u64).to_le_bytes())?;
    out.write_all(&header)?;
    for (_, tensor) in tensors {
        let (flat, count) = (tensor.detach().flatten_all().map_err(io::Error::other)?, tensor.elem_count());
        for start in (0..count).step_by(PIECE) {
            // Reading a GPU tensor copies its whole storage, so a view gets a storage of its own first.
            let own = |view: Tensor| if view.device().is_cpu() { Ok(view) } else { view.force_contiguous() };
            let piece = flat.narrow(0, start, PIECE.min(count - start)).and_then(own);
            let values = piece.and_then(|piece| piece.to_dtype(DType::F32)?.to_vec1::<f32>());
            out.write_all(bytemuck::cast_slice(&values.map_err(io::Error::other)?))?;
        }
    }
    Ok(())
}
