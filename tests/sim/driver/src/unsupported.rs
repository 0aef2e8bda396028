//! Functions that real software links to or looks up at start-up, but that are not simulated.

use crate::prelude::*;

entry_points! {
    initialised [
        cuIpcGetMemHandle 4010, cuIpcOpenMemHandle 4010, cuIpcOpenMemHandle_v2 11000, cuIpcCloseMemHandle 4010,
        cuLinkCreate_v2 6050, cuLinkAddData_v2 6050, cuLinkAddFile_v2 6050, cuLinkComplete 5050, cuLinkDestroy 5050,
        cuMemAddressReserve 10020, cuMemAddressFree 10020, cuMemCreate 10020, cuMemRelease 10020,
        cuMemMap 10020, cuMemUnmap 10020, cuMemSetAccess 10020, cuMemGetAllocationGranularity 10020,
        cuMemExportToShareableHandle 10020, cuMemImportFromShareableHandle 10020,
        cuMemGetAllocationPropertiesFromHandle 10020, cuMemRetainAllocationHandle 11000,
        cuOccupancyMaxActiveClusters 11070, cuTensorMapEncodeTiled 12000
    ] () { Err(NOT_SUPPORTED) }
}
