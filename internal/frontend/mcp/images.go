package mcp

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"image"
	_ "image/gif" // the formats that hosts pass on to a model
	_ "image/jpeg"
	_ "image/png"
	"slices"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mayfly-fleet/mayfly/jobs"
)

// The bounds of what one call shows. A model's API can refuse a whole conversation for
// one image that is too large.
const (
	maxImages      = 6
	maxImageBytes  = 2 << 20 // of all together
	maxImagePixels = 8000    // on either side
)

var errImageTooLarge = fmt.Errorf("one call returns at most %s of images; use a lower dpi or a smaller size", size(maxImageBytes))

func isImage(mediaType string) bool {
	return mediaType == "image/png" || mediaType == "image/jpeg" || mediaType == "image/gif"
}

// picture returns content as an image, or says why it cannot be shown.
func picture(content []byte) (*sdk.ImageContent, error) {
	config, format, err := image.DecodeConfig(bytes.NewReader(content))
	switch {
	case err != nil:
		return nil, errors.New("it is not a valid PNG, JPEG or GIF")
	case max(config.Width, config.Height) > maxImagePixels:
		return nil, fmt.Errorf("it has %d by %d pixels, and the most is %d a side", config.Width, config.Height, maxImagePixels)
	default:
		return &sdk.ImageContent{Data: content, MIMEType: "image/" + format}, nil
	}
}

// imageOf returns a display's image in base64, if it has one.
func imageOf(display jobs.Display) string {
	return cmp.Or(display["image/png"], display["image/jpeg"], display["image/gif"])
}

// displayedImages returns the images among a cell's displays as files.
func displayedImages(result *jobs.Result) (files []jobs.ResultFile) {
	for i, display := range result.Displays {
		if encoded := imageOf(display); encoded != "" {
			content, _ := base64.StdEncoding.DecodeString(encoded) // what is left of a bad one is no valid image
			files = append(files, jobs.ResultFile{Path: fmt.Sprintf("display %d", i+1), Size: int64(len(content)), ContentBase64: content})
		}
	}
	return files
}

// plots returns the images of a result that fit, and names every file that is not among them.
func (t *tools) plots(ctx context.Context, result *jobs.Result) (images []sdk.Content, leftOut []jobs.Omission) {
	room := int64(maxImageBytes)
	show := func(file jobs.ResultFile) (*sdk.ImageContent, error) {
		if len(images) == maxImages {
			return nil, fmt.Errorf("one call returns at most %d images", maxImages)
		}
		if file.Size > room {
			return nil, errImageTooLarge
		}
		content, err := t.Client.File(ctx, result.ID, file)
		if err != nil {
			return nil, err
		}
		return picture(content)
	}
	for _, file := range slices.Concat(displayedImages(result), result.Files) {
		if shown, err := show(file); err != nil {
			leftOut = append(leftOut, jobs.Omission{Path: file.Path, Size: file.Size, Reason: err.Error()})
		} else {
			images, room = append(images, shown), room-file.Size
		}
	}
	return images, append(leftOut, result.FilesOmitted...)
}
