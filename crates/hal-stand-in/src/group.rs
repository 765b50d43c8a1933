//! Buffer groups: one for each process, joined in a fixed order, and never left.

use std::collections::BTreeMap;
use std::ffi::{c_char, c_void};

use crate::state::World;
use crate::sys::*;
use crate::{Code, pid, require, text, wait_while, world};

pub struct Group {
    creator: i32,
    members: BTreeMap<i32, GroupShareAttr>,
    grant_seconds: u32,
}

impl World {
    pub fn group_of(&self, pid: i32) -> Option<&String> {
        self.groups.iter().find(|(_, group)| group.members.contains_key(&pid)).map(|(name, _)| name)
    }
}

hal! {
    fn halGrpCreate(name: *const c_char, config: *mut GroupCfg) {
        let (mut world, name, config) = (world(), text(name), *config);
        let size_fits = matches!(config.maxMemSize, 0 | 0x4_0000..=0x1000_0000);
        let name_fits = (1..32).contains(&name.len()) && !name.contains('/');
        require(size_fits && name_fits, Code::DRV_ERROR_INVALID_VALUE)?;
        let repeated = world.group_of(pid()).is_some()
            || world.groups.iter().any(|(other, group)| *other == name || group.creator == pid());
        require(!repeated, Code::DRV_ERROR_REPEATED_INIT)?;
        let grant_seconds = config.addGrpTimeout.clamp(3, 100);
        world.groups.insert(name, Group { creator: pid(), members: BTreeMap::new(), grant_seconds });
        Ok(())
    }

    fn halGrpAddProc(name: *const c_char, member: i32, rights: GroupShareAttr) {
        let seconds = {
            let mut world = world();
            require(world.group_of(member).is_none(), Code::DRV_ERROR_REPEATED_INIT)?;
            let group = world.groups.get_mut(&text(name)).ok_or(Code::DRV_ERROR_NOT_EXIST)?;
            let is_admin = group.members.get(&pid()).is_some_and(|own| own.admin() == 1);
            require(group.creator == pid() || is_admin, Code::DRV_ERROR_OPER_NOT_PERMITTED)?;
            let has_all = rights.read() & rights.write() & rights.alloc() == 1;
            require(has_all && member > 0, Code::DRV_ERROR_INVALID_VALUE)?;
            group.members.insert(member, rights);
            group.grant_seconds
        };
        wait_while(Code::DRV_ERROR_WAIT_TIMEOUT, i64::from(seconds) * 1000, || {
            let attached = world().processes.get(&member).is_some_and(|it| it.attached);
            require(member == pid() || attached, Code::DRV_ERROR_WAIT_TIMEOUT)
        })
    }

    fn halGrpAttach(name: *const c_char, milliseconds: i32) {
        let name = text(name);
        require((1..=10_000).contains(&milliseconds), Code::DRV_ERROR_INVALID_VALUE)?;
        wait_while(Code::DRV_ERROR_WAIT_TIMEOUT, milliseconds.into(), || {
            let mut world = world();
            require(!world.process().attached, Code::DRV_ERROR_INVALID_VALUE)?;
            require(world.group_of(pid()) == Some(&name), Code::DRV_ERROR_WAIT_TIMEOUT)?;
            world.process().attached = true;
            Ok(())
        })
    }

    fn halGrpQuery(
        command: GroupQueryCmdType,
        input: *mut c_void,
        input_len: u32,
        output: *mut c_void,
        output_len: *mut u32,
    ) {
        let known = command == GroupQueryCmdType::GRP_QUERY_GROUPS_OF_PROCESS;
        require(known && input_len == 4, Code::DRV_ERROR_INVALID_VALUE)?;
        *output_len = 0;
        if let Some(name) = world().group_of((*input.cast::<GrpQueryGroupsOfProc>()).pid) {
            let mut info = GrpQueryGroupsOfProcInfo::default();
            info.groupName.as_mut_ptr().copy_from(name.as_ptr().cast(), name.len());
            *output.cast() = info;
            *output_len = size_of_val(&info) as u32;
        }
        Ok(())
    }

    fn halBuffInit(config: *mut BuffCfg) {
        let mut world = world();
        require(!config.is_null(), Code::DRV_ERROR_INVALID_VALUE)?;
        require(world.process().attached, Code::DRV_ERROR_UNINIT)?;
        world.process().buffers_ready = true;
        Ok(())
    }
}
