"""Under which patient and study an archive files a DICOM result. No patient is named unless that is asked for."""

from pathlib import Path

from polystain.options import StainOptions
from polystain_models.errors import PolystainError

_OF_THE_SOURCE = (
    *("PatientID", "IssuerOfPatientID", "PatientName", "PatientBirthDate", "PatientSex", "StudyInstanceUID"),
    *("StudyID", "StudyDate", "StudyTime", "StudyDescription", "AccessionNumber", "ReferringPhysicianName"),
    "ContainerIdentifier",
)


def filing(options: StainOptions, source: Path | None) -> dict[str, str]:
    """By DICOM keyword."""
    if not (options.dicom_link and source):
        given = {
            "PatientID": options.dicom_patient_id,
            "StudyInstanceUID": options.dicom_study_uid,
            "AccessionNumber": options.dicom_accession,
        }
        return {keyword: value for keyword, value in given.items() if value}
    from pydicom import dcmread

    header = dcmread(source, stop_before_pixels=True, specific_tags=list(_OF_THE_SOURCE))
    if not header.get("StudyInstanceUID"):
        raise PolystainError(
            "invalid_field", "dicom_link: the slide names no study; give dicom_patient_id instead"
        )
    return {"PatientID": ""} | {
        keyword: str(header[keyword].value or "") for keyword in _OF_THE_SOURCE if keyword in header
    }
