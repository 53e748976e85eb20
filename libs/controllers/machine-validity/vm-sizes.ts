const sizes = (names: string): ReadonlySet<string> => new Set(names.trim().split(/\s+/));

/** From Azure/ARO-RP (Apache-2.0) at 96f79f182b3b (March 2026), the last revision whose Machine controller checks VM sizes. */
export const VM_SIZES = {
  master: sizes(`
    Standard_D16as_v4 Standard_D16as_v5 Standard_D16ds_v5 Standard_D16ds_v6 Standard_D16s_v3 Standard_D16s_v4
    Standard_D16s_v5 Standard_D16s_v6 Standard_D32as_v4 Standard_D32as_v5 Standard_D32ds_v5 Standard_D32ds_v6
    Standard_D32s_v3 Standard_D32s_v4 Standard_D32s_v5 Standard_D32s_v6 Standard_D48ds_v6 Standard_D48s_v6
    Standard_D4ds_v6 Standard_D4s_v6 Standard_D64ds_v6 Standard_D64s_v6 Standard_D8as_v4 Standard_D8as_v5
    Standard_D8ds_v5 Standard_D8ds_v6 Standard_D8s_v3 Standard_D8s_v4 Standard_D8s_v5 Standard_D8s_v6
    Standard_D96ds_v6 Standard_D96s_v6 Standard_E104ids_v5 Standard_E104is_v5 Standard_E16as_v4 Standard_E16as_v5
    Standard_E16s_v3 Standard_E16s_v4 Standard_E16s_v5 Standard_E20as_v4 Standard_E20as_v5 Standard_E20s_v4
    Standard_E20s_v5 Standard_E32as_v4 Standard_E32as_v5 Standard_E32s_v3 Standard_E32s_v4 Standard_E32s_v5
    Standard_E48as_v4 Standard_E48as_v5 Standard_E48s_v4 Standard_E48s_v5 Standard_E4as_v4 Standard_E64as_v4
    Standard_E64as_v5 Standard_E64is_v3 Standard_E64s_v4 Standard_E64s_v5 Standard_E80ids_v4 Standard_E80is_v4
    Standard_E8as_v4 Standard_E8as_v5 Standard_E8s_v3 Standard_E8s_v4 Standard_E8s_v5 Standard_E96as_v4
    Standard_E96as_v5 Standard_E96s_v5 Standard_F72s_v2 Standard_M128ms
  `),
  worker: sizes(`
    Standard_D16as_v4 Standard_D16as_v5 Standard_D16ds_v5 Standard_D16ds_v6 Standard_D16ls_v6 Standard_D16s_v3
    Standard_D16s_v4 Standard_D16s_v5 Standard_D16s_v6 Standard_D1l6ds_v6 Standard_D32as_v4 Standard_D32as_v5
    Standard_D32ds_v5 Standard_D32ds_v6 Standard_D32lds_v6 Standard_D32ls_v6 Standard_D32s_v3 Standard_D32s_v4
    Standard_D32s_v5 Standard_D32s_v6 Standard_D48ds_v6 Standard_D48lds_v6 Standard_D48ls_v6 Standard_D48s_v6
    Standard_D4as_v4 Standard_D4as_v5 Standard_D4ds_v5 Standard_D4ds_v6 Standard_D4lds_v6 Standard_D4ls_v6
    Standard_D4s_v3 Standard_D4s_v4 Standard_D4s_v5 Standard_D4s_v6 Standard_D64as_v4 Standard_D64as_v5
    Standard_D64ds_v5 Standard_D64ds_v6 Standard_D64lds_v6 Standard_D64ls_v6 Standard_D64s_v4 Standard_D64s_v5
    Standard_D64s_v6 Standard_D8as_v4 Standard_D8as_v5 Standard_D8ds_v5 Standard_D8ds_v6 Standard_D8lds_v6
    Standard_D8ls_v6 Standard_D8s_v3 Standard_D8s_v4 Standard_D8s_v5 Standard_D8s_v6 Standard_D96as_v4
    Standard_D96as_v5 Standard_D96ds_v5 Standard_D96ds_v6 Standard_D96lds_v6 Standard_D96ls_v6 Standard_D96s_v5
    Standard_D96s_v6 Standard_E104ids_v5 Standard_E104is_v5 Standard_E16as_v4 Standard_E16as_v5 Standard_E16s_v3
    Standard_E16s_v4 Standard_E16s_v5 Standard_E20as_v4 Standard_E20as_v5 Standard_E20s_v4 Standard_E20s_v5
    Standard_E2s_v4 Standard_E2s_v5 Standard_E32as_v4 Standard_E32as_v5 Standard_E32s_v3 Standard_E32s_v4
    Standard_E32s_v5 Standard_E48as_v4 Standard_E48as_v5 Standard_E48s_v4 Standard_E48s_v5 Standard_E4as_v4
    Standard_E4s_v3 Standard_E4s_v4 Standard_E4s_v5 Standard_E64as_v4 Standard_E64as_v5 Standard_E64is_v3
    Standard_E64s_v4 Standard_E64s_v5 Standard_E80ids_v4 Standard_E80is_v4 Standard_E8as_v4 Standard_E8as_v5
    Standard_E8s_v3 Standard_E8s_v4 Standard_E8s_v5 Standard_E96as_v4 Standard_E96as_v5 Standard_E96s_v5
    Standard_F16s_v2 Standard_F32s_v2 Standard_F4s_v2 Standard_F72s_v2 Standard_F8s_v2 Standard_L16s
    Standard_L16s_v2 Standard_L16s_v3 Standard_L16s_v4 Standard_L32s Standard_L32s_v2 Standard_L32s_v3
    Standard_L32s_v4 Standard_L48s_v2 Standard_L48s_v3 Standard_L48s_v4 Standard_L4s Standard_L4s_v4
    Standard_L64s_v2 Standard_L64s_v3 Standard_L64s_v4 Standard_L80s_v4 Standard_L8s Standard_L8s_v2 Standard_L8s_v3
    Standard_L8s_v4 Standard_M128ms Standard_NC12s_v3 Standard_NC16as_T4_v3 Standard_NC24rs_v3 Standard_NC24s_v3
    Standard_NC4as_T4_v3 Standard_NC64as_T4_v3 Standard_NC6s_v3 Standard_NC8as_T4_v3
  `),
  developmentWorker: sizes(`
    Standard_D2s_v3 Standard_D2s_v4 Standard_D2s_v5
  `),
};
