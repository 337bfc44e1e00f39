from pydantic import BaseModel
class Hardware(BaseModel):
    gpus: list[str]
    threads: int
    bfloat16: bool
