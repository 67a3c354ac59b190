//! The embedded kernels, loaded once and found by name.

use super::driver::{Handle, cuda};
use crate::ensure;
use crate::error::Result;
use cudarc::driver::sys::{self, CUfunction_attribute as Attribute};
use std::collections::HashMap;
use std::ffi::CStr;
use std::ptr::{null, null_mut};

/// The driver reads an image's headers in place.
#[repr(C, align(8))]
struct Aligned<T: ?Sized>(T);

static IMAGES: &[&Aligned<[u8]>] = include!(concat!(env!("OUT_DIR"), "/kernel_images.rs"));

pub fn built_with_kernels() -> bool {
    !IMAGES.is_empty()
}

pub(super) struct Kernel {
    pub function: Handle<sys::CUfunction>,
    pub parameter_sizes: Vec<usize>,
}

pub(super) struct Kernels(HashMap<String, Kernel>);

impl Kernels {
    /// Loads everything now: loading on first use would wait for other sessions' kernels.
    pub fn load(shared_bytes_per_block: usize) -> Result<Self> {
        ensure!(
            built_with_kernels(),
            Unsupported,
            "it was built without nvcc"
        );
        let mut kernels = HashMap::new();
        for image in IMAGES {
            let (mut module, mut count) = (null_mut(), 0);
            // SAFETY: the image is a whole static fatbin, and the list has room for `count`.
            let functions = unsafe {
                cuda!(cuModuleLoadData(&mut module, image.0.as_ptr().cast()))?;
                cuda!(cuModuleGetFunctionCount(&mut count, module))?;
                let mut list = vec![null_mut(); count as usize];
                cuda!(cuModuleEnumerateFunctions(list.as_mut_ptr(), count, module))?;
                list
            };
            for function in functions {
                let (name, kernel) = Kernel::load(Handle(function), shared_bytes_per_block)?;
                let twin = kernels.insert(name.clone(), kernel);
                ensure!(twin.is_none(), Internal, "two kernels are named {name}");
            }
        }
        Ok(Self(kernels))
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn get(&self, name: &str) -> Result<&Kernel> {
        let missing = || crate::error!(Internal, "there is no kernel {name}");
        self.0.get(name).ok_or_else(missing)
    }
}

impl Kernel {
    fn load(function: Handle<sys::CUfunction>, shared_bytes: usize) -> Result<(String, Self)> {
        let (f, mut name, mut static_bytes) = (function.0, null(), 0);
        let (mut offset, mut size, mut parameter_sizes) = (0, 0, Vec::new());
        // SAFETY: modules are never unloaded, so `f` and its name stay valid. Each pointer is to
        // a live local.
        let name = unsafe {
            cuda!(cuFuncLoad(f))?;
            cuda!(cuFuncGetName(&mut name, f))?;
            let fixed = Attribute::CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES;
            cuda!(cuFuncGetAttribute(&mut static_bytes, fixed, f))?;
            let dynamic = Attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            let room = shared_bytes as i32 - static_bytes;
            cuda!(cuFuncSetAttribute(f, dynamic, room))?;
            // The driver tells the number of parameters only by refusing the next.
            while sys::cuFuncGetParamInfo(f, parameter_sizes.len(), &mut offset, &mut size)
                == sys::CUresult::CUDA_SUCCESS
            {
                parameter_sizes.push(size);
            }
            CStr::from_ptr(name).to_string_lossy().into_owned()
        };
        let kernel = Self {
            function,
            parameter_sizes,
        };
        Ok((name, kernel))
    }
}
