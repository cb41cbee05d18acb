//! The fields of ONNX's protocol buffers that we read.
//!
//! Lists of messages are kept as bytes until they have been counted, since two bytes of file can stand for a
//! large struct.

use candle_core::{Device, Tensor};
use prost::Message;
use prost::bytes::Bytes;

use super::{MAX_RANK, Result, Value, shapes};

/// The most nodes, initializers, inputs or entries of metadata in a file.
const MAX_NODES: usize = 10_000;
/// The most inputs or attributes of a node, and the most bytes in the names that errors repeat.
const MAX_FIELDS: usize = 32;
const MAX_NAME: usize = 1000;

pub(super) const FLOAT: i64 = 1;
pub(super) const INT32: i64 = 6;
pub(super) const INT64: i64 = 7;

#[derive(Message)]
struct ModelProto {
    #[prost(message, optional, tag = "7")]
    graph: Option<GraphProto>,
    #[prost(bytes = "bytes", repeated, tag = "8")]
    operator_sets: Vec<Bytes>,
    #[prost(bytes = "bytes", repeated, tag = "14")]
    metadata: Vec<Bytes>,
}

#[derive(Message)]
struct OperatorSet {
    #[prost(string, tag = "1")]
    domain: String,
    #[prost(int64, tag = "2")]
    version: i64,
}

#[derive(Message)]
struct Entry {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(string, tag = "2")]
    value: String,
}

#[derive(Message)]
struct GraphProto {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    nodes: Vec<Bytes>,
    #[prost(bytes = "bytes", repeated, tag = "5")]
    initializers: Vec<Bytes>,
    #[prost(bytes = "bytes", repeated, tag = "11")]
    inputs: Vec<Bytes>,
    #[prost(bytes = "bytes", repeated, tag = "12")]
    outputs: Vec<Bytes>,
}

#[derive(Message)]
struct Named {
    #[prost(string, tag = "1")]
    name: String,
}

#[derive(Message)]
struct NodeProto {
    #[prost(string, repeated, tag = "1")]
    inputs: Vec<String>,
    #[prost(string, repeated, tag = "2")]
    outputs: Vec<String>,
    #[prost(string, tag = "4")]
    op: String,
    #[prost(bytes = "bytes", repeated, tag = "5")]
    attributes: Vec<Bytes>,
    #[prost(string, tag = "7")]
    domain: String,
}

#[derive(Message)]
pub(super) struct Attribute {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(float, tag = "2")]
    float: f32,
    #[prost(int64, tag = "3")]
    integer: i64,
    #[prost(bytes = "bytes", tag = "4")]
    text: Bytes,
    #[prost(message, optional, tag = "5")]
    tensor: Option<TensorProto>,
    #[prost(int64, repeated, tag = "8")]
    integers: Vec<i64>,
}

#[derive(Message)]
pub(super) struct TensorProto {
    #[prost(int64, repeated, tag = "1")]
    dims: Vec<i64>,
    #[prost(int64, tag = "2")]
    data_type: i64,
    #[prost(float, repeated, tag = "4")]
    floats: Vec<f32>,
    #[prost(int64, repeated, tag = "5")]
    narrow_integers: Vec<i64>,
    #[prost(int64, repeated, tag = "7")]
    integers: Vec<i64>,
    #[prost(string, tag = "8")]
    pub name: String,
    #[prost(bytes = "bytes", tag = "9")]
    raw: Bytes,
    #[prost(int32, tag = "14")]
    location: i32,
}

pub(super) struct Model {
    /// The version of ONNX's own operator set.
    pub version: i64,
    pub nodes: Vec<Node>,
    pub initializers: Vec<TensorProto>,
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    pub metadata: Vec<(String, String)>,
}

pub(super) struct Node {
    /// The type, after its domain if that is not ONNX's own.
    pub op: String,
    /// An empty name stands for an optional input that is left out.
    pub inputs: Vec<String>,
    /// The first. A graph that reads another is refused as reading an unknown value.
    pub output: String,
    attributes: Vec<Attribute>,
}

fn decode<T: Message + Default>(bytes: Bytes) -> Result<T> {
    T::decode(bytes).map_err(|error| format!("it is damaged, or is no ONNX file ({error})").into())
}

fn decode_all<T: Message + Default>(list: Vec<Bytes>, most: usize, what: &str) -> Result<Vec<T>> {
    if list.len() > most {
        refuse!("it has {} {what}, and the limit is {most}", list.len());
    }
    list.into_iter().map(decode).collect()
}

fn is_standard(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

impl Model {
    pub fn parse(bytes: Vec<u8>) -> Result<Self> {
        let model: ModelProto = decode(bytes.into())?;
        let sets: Vec<OperatorSet> = decode_all(model.operator_sets, MAX_FIELDS, "operator sets")?;
        let version = sets.iter().find(|set| is_standard(&set.domain)).map(|set| set.version);
        let (graph, version) = model.graph.zip(version).ok_or("it is cut off, or is no ONNX file")?;
        if version < 11 {
            refuse!("it uses operator set {version}; export it with 11 or later");
        }
        let names = |list, what| {
            decode_all(list, MAX_NODES, what)
                .map(|list| list.into_iter().map(|Named { name }| name).collect())
        };
        let metadata = decode_all(model.metadata, MAX_NODES, "entries of metadata")?;
        let nodes = decode_all(graph.nodes, MAX_NODES, "nodes")?;
        Ok(Self {
            version,
            nodes: nodes.into_iter().map(Node::new).collect::<Result<_>>()?,
            initializers: decode_all(graph.initializers, MAX_NODES, "initializers")?,
            inputs: names(graph.inputs, "inputs")?,
            outputs: names(graph.outputs, "outputs")?,
            metadata: metadata.into_iter().map(|Entry { key, value }| (key, value)).collect(),
        })
    }
}

impl Node {
    fn new(node: NodeProto) -> Result<Self> {
        let op = if is_standard(&node.domain) { node.op } else { format!("{}.{}", node.domain, node.op) };
        let output = node.outputs.into_iter().next().ok_or("a node has no output")?;
        if node.inputs.len() > MAX_FIELDS || op.len().max(output.len()) > MAX_NAME {
            refuse!("a node has over {MAX_FIELDS} inputs, or a name of over {MAX_NAME} bytes");
        }
        let attributes = decode_all(node.attributes, MAX_FIELDS, "attributes on a node")?;
        Ok(Self { op, inputs: node.inputs, output, attributes })
    }

    fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attributes.iter().find(|attribute| attribute.name == name)
    }

    pub fn float(&self, name: &str, default: f32) -> f64 {
        self.attribute(name).map_or(default, |attribute| attribute.float).into()
    }

    pub fn integer(&self, name: &str, default: i64) -> i64 {
        self.attribute(name).map_or(default, |attribute| attribute.integer)
    }

    pub fn integers(&self, name: &str) -> Result<Option<&[i64]>> {
        match self.attribute(name) {
            Some(list) if list.integers.len() > MAX_RANK => refuse!("{name} has over {MAX_RANK} values"),
            list => Ok(list.map(|list| &list.integers[..])),
        }
    }

    pub fn text<'a>(&'a self, name: &str, default: &'a str) -> &'a str {
        self.attribute(name).map_or(default, |attribute| str::from_utf8(&attribute.text).unwrap_or_default())
    }

    pub fn tensor(&self, name: &str) -> Option<&TensorProto> {
        self.attribute(name)?.tensor.as_ref()
    }
}

impl TensorProto {
    /// `None` for a tensor with no floats in it, which is how exporters leave an input out.
    pub fn value(&self) -> Result<Option<Value>> {
        if self.location != 0 {
            refuse!("weights in a separate file are not supported");
        }
        if self.dims.len() > MAX_RANK {
            refuse!("a tensor has over {MAX_RANK} axes");
        }
        let dims = shapes::sizes(&self.dims)?;
        let count = shapes::count(&dims).ok_or("a tensor's shape is too large")?;
        let value = match self.data_type {
            FLOAT if count == 0 => return Ok(None),
            FLOAT => {
                let floats = self.values(&self.floats, f32::from_le_bytes, count)?;
                Value::Floats(Tensor::from_vec(floats, dims, &Device::Cpu)?)
            }
            INT32 | INT64 if dims.len() > 1 || count > MAX_RANK => {
                refuse!("a tensor of integers has shape {dims:?}; only shapes and indices are supported")
            }
            INT32 => {
                let widen = |bytes| i32::from_le_bytes(bytes).into();
                Value::Integers(self.values(&self.narrow_integers, widen, count)?)
            }
            INT64 => Value::Integers(self.values(&self.integers, i64::from_le_bytes, count)?),
            other => refuse!("a tensor has data type {other}; only float, int32 and int64 are supported"),
        };
        Ok(Some(value))
    }

    fn values<T: Copy, const N: usize>(
        &self,
        listed: &[T],
        from_bytes: impl Fn([u8; N]) -> T,
        count: usize,
    ) -> Result<Vec<T>> {
        match self.raw.as_chunks() {
            ([], []) if listed.len() == count => Ok(listed.to_vec()),
            (raw, []) if raw.len() == count => Ok(raw.iter().copied().map(from_bytes).collect()),
            _ => refuse!("a tensor of shape {:?} does not have {count} values", self.dims),
        }
    }
}
