//! The element types of arrays.

use bytemuck::Pod;
use num_traits::{Float, NumAssign};
use serde::{Deserialize, Serialize};
use std::fmt;
use utoipa::ToSchema;

/// The type of an array's elements.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = Dtype)]
#[repr(u32)]
pub enum DType {
    #[default]
    F64,
    F32,
    I32,
    I64,
}

impl DType {
    pub fn size(self) -> usize {
        match self {
            DType::F64 | DType::I64 => 8,
            DType::F32 | DType::I32 => 4,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            DType::F64 => "f64",
            DType::F32 => "f32",
            DType::I32 => "i32",
            DType::I64 => "i64",
        }
    }

    pub fn is_float(self) -> bool {
        matches!(self, DType::F64 | DType::F32)
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// The Rust type of a [`DType`]. Conversions are those of `as`.
pub trait Element: Pod + Default + PartialOrd + Send + Sync + fmt::Debug + fmt::Display {
    const DTYPE: DType;
    fn from_f64(value: f64) -> Self;
    fn from_i64(value: i64) -> Self;
    fn as_f64(self) -> f64;
    fn as_i64(self) -> i64;
}

macro_rules! elements {
    ($($type:ty => $dtype:ident),+) => {$(
        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
            #[inline(always)]
            fn from_f64(value: f64) -> Self { value as Self }
            #[inline(always)]
            fn from_i64(value: i64) -> Self { value as Self }
            #[inline(always)]
            fn as_f64(self) -> f64 { self as f64 }
            #[inline(always)]
            fn as_i64(self) -> i64 { self as i64 }
        }
    )+};
}
elements!(f64 => F64, f32 => F32, i32 => I32, i64 => I64);

/// `f32` or `f64`.
pub trait Real: Element + Float + NumAssign + std::iter::Sum {}
impl Real for f32 {}
impl Real for f64 {}

/// Evaluates an expression with `$T` standing for the Rust type of a [`DType`].
#[macro_export]
macro_rules! with_element {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::with_element!(@each $dtype, $T, $body, F64 f64, F32 f32, I32 i32, I64 i64)
    };
    (@each $dtype:expr, $T:ident, $body:expr, $($name:ident $type:ty),+) => {
        match $dtype {
            $($crate::dtype::DType::$name => {
                type $T = $type;
                $body
            })+
        }
    };
}
