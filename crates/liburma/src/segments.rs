//! Segments and token ids.

use wharfage::soft::API;
use wharfage::sys::urma::*;

use crate::argument::{Given, Live, null_or_live};
use crate::call::{Status, allocate};
use crate::handles::{adopt, delete};
use crate::targets::check_token;

export!(
    fn urma_alloc_token_id(context: Live<urma_context_t>) -> *mut urma_token_id_t {
        adopt((API.urma_alloc_token_id)(context))
    }

    fn urma_alloc_token_id_ex(
        context: Live<urma_context_t>,
        flag: urma_token_id_flag_t,
    ) -> *mut urma_token_id_t {
        adopt((API.urma_alloc_token_id)(context)).inspect(|&id| (*id).flag = flag)
    }

    fn urma_free_token_id(token_id: Live<urma_token_id_t>) -> Status {
        delete(token_id, API.urma_free_token_id)
    }

    fn urma_register_seg(
        context: Live<urma_context_t>,
        config: Given<urma_seg_cfg_t>,
    ) -> *mut urma_target_seg_t {
        null_or_live((*config).token_id, "token_id")?;
        adopt((API.urma_register_seg)(context, config))
    }

    fn urma_unregister_seg(segment: Live<urma_target_seg_t>) -> Status {
        delete(segment, API.urma_unregister_seg)
    }

    fn urma_get_seg_ctx(
        segment: Live<urma_target_seg_t>,
        remote: Given<*mut urma_seg_t>,
        len: Given<u32>,
    ) -> Status {
        (*remote, *len) = (allocate((*segment).seg)?, size_of::<urma_seg_t>() as u32);
        Ok(())
    }

    fn urma_put_seg_ctx(remote: *mut urma_seg_t) {
        libc::free(remote.cast());
        Ok(())
    }

    fn urma_import_seg(
        context: Live<urma_context_t>,
        remote: Given<urma_seg_t>,
        token: *mut urma_token_t,
        address: u64,
        flag: urma_import_seg_flag_t,
    ) -> *mut urma_target_seg_t {
        check_token((*remote).attr.bs.token_policy(), token)?;
        adopt((API.urma_import_seg)(context, remote, token, address, flag))
    }

    fn urma_unimport_seg(segment: Live<urma_target_seg_t>) -> Status {
        delete(segment, API.urma_unimport_seg)
    }
);
