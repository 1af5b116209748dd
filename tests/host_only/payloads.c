// Uses NVTX's payload calls, and ends one of their ranges with a plain call.
// build: $CC -O2 -g -I$NVIDIA/13/nvidia/cu13/include $SRC -o $OUT -ldl
#include <nvtx3/nvToolsExtCounters.h>
#include <nvtx3/nvToolsExtPayload.h>

int main(void) {
  nvtxDomainHandle_t domain = nvtxDomainCreateA("cam");
  nvtxPayloadSchemaEntry_t entries[] = {{.type = NVTX_PAYLOAD_ENTRY_TYPE_INT, .name = "number"}};
  nvtxPayloadSchemaAttr_t schema = {.name = "frame", .type = NVTX_PAYLOAD_SCHEMA_TYPE_STATIC, .entries = entries, .numEntries = 1};
  schema.fieldMask = NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_NAME | NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_TYPE |
                     NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_ENTRIES | NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_NUM_ENTRIES;
  int number = 0;
  nvtxPayloadData_t frame = {nvtxPayloadSchemaRegister(domain, &schema), sizeof number, &number};
  schema.fieldMask |= NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_SCHEMA_ID;
  schema.name = "upload", schema.schemaId = NVTX_PAYLOAD_SCHEMA_ID_STATIC_START + 1;
  nvtxPayloadSchemaRegister(domain, &schema);
  nvtxPayloadData_t upload = {schema.schemaId, sizeof number, &number}, plain = {NVTX_PAYLOAD_ENTRY_TYPE_INT, sizeof number, &number};
  for (; number < 3; number++) {
    nvtxRangePushPayload(domain, &frame, 1);
    nvtxRangeEndPayload(domain, nvtxRangeStartPayload(domain, &upload, 1), NULL, 0);
    nvtxMarkPayload(domain, &plain, 1);
    number ? nvtxRangePopPayload(domain, NULL, 0) : nvtxDomainRangePop(domain);
  }
  nvtxCounterSampleInt64(domain, 1, number);
}
