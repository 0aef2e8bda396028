//! Functions that real software links to or looks up at start-up, but that are not simulated.

use crate::prelude::*;

entry_points! {
    initialised [
        cuIpcGetMemHandle 4010, cuIpcOpenMemHandle 4010, cuIpcOpenMemHandle_v2 11000, cuIpcCloseMemHandle 4010,
        cuLinkCreate_v2 6050, cuLinkAddData_v2 6050, cuLinkAddFile_v2 6050, cuLinkComplete 5050, cuLinkDestroy 5050,
        cuMemExportToShareableHandle 10020, cuMemImportFromShareableHandle 10020,
        cuOccupancyMaxActiveClusters 11070, cuTensorMapEncodeTiled 12000
    ] () { Err(NOT_SUPPORTED) }
}
